import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks, _labels
from keras_contrast._batches.values import complete, is_tensor, real
from keras_contrast._ops.precision import constant_like, widen
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._ops.sums import per_sample
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast.layers import LISTAEncoder, UnrolledLISTA
from keras_contrast.models._base.self_supervised import SelfSupervisedModel
from keras_contrast.models.dpsd import _as_layer
from keras_contrast.models.dpsd._dictionary import Dictionary
from keras_contrast.models.dpsd._discriminative import LabelTerm, pool
from keras_contrast.models.dpsd._energy import Energy, compiled_minimize
from keras_contrast.models.dpsd._layout import Layout
from keras_contrast.models.dpsd._reseeding import DEFAULT_L1, AtomReseeding, Survey
from keras_contrast.models.dpsd._steering import SteeredPenalty

_RESEEDING_SAMPLES = 2048
_CODES_PER_BATCH = 2**19
_INFERENCE_ITERATIONS = 1000


@serializable
class DPSD(SelfSupervisedModel):
    """Discriminative predictive sparse decomposition: Algorithm 1 of Jarrett et al.

    Each step finds the codes `z*` that minimise

    `E(z) = discriminative_weight · C(y, Uz + r) + ‖x − Dz‖² + l1 · ‖z‖₁`

    by FISTA from the encoder's prediction, then takes one gradient step on the dictionary `D`,
    the classifier and the encoder. Calling the model gives the encoder's codes.

    `compile(optimizer)` needs no loss. `fit(x, y)` is DPSD; without `num_classes`, `fit(x)` is
    plain PSD. It logs `reconstruction` (‖x − Dz*‖²), `prediction` (‖z* − encoder(x)‖²),
    `sparsity` (the share of zeros in `z*`), `dead_atoms` and, with labels, `accuracy`. Accuracy
    and all validation figures come from codes computed without the label.

    `decode`, `energy` and `classify` give NumPy arrays for arrays, and differentiable tensors for
    tensors, symbolic ones included.

    Args:
        encoder: A `LISTAEncoder`, a `TanhEncoder`, an `UnrolledLISTA` or another layer. A dense
            one sees each sample flattened. A convolutional one, of one or two axes and stride 1,
            trains convolutionally on inputs larger than its kernel. With `"valid"` padding the
            target is tapered towards the borders.
        num_classes: The number of classes, or `None` for PSD.
        l1: The weight of the sparsity penalty. The default, 0.5, suits input of about unit
            variance; `fit` refuses input so faint that it leaves every code at zero.
        sparsity: A share of zeros in `z*` to aim at. Training then moves `l1` towards the weight
            that gives it, by up to a tenth in a step.
        discriminative_weight: The weight of the label term.
        encoder_loss: `"codes"` is the paper's ‖z* − encoder(x)‖². `"energy"` lowers `E` of
            the encoder's own codes instead, which a deep encoder needs. `"auto"` is that for an
            encoder of more than one step.
        max_iterations: FISTA iterations in each step.
        reseed: Whether to replace unused and duplicate atoms between epochs, with what the
            dictionary reconstructs worst.
        classifier_input: `"signed"` is the paper's `Uz`. `"magnitude"` is `U|z|`, which suits
            patches, whose sign says little about their class; `E` is then not convex.
        classifier_multiplier: `U` is this times the classifier's kernel, so a small one slows its
            learning. FISTA's step shrinks as `discriminative_weight · ‖U‖²` grows, until `z*` no
            longer leaves the encoder's prediction; with a large weight, use about `0.3 / √weight`.
        dictionary: Atoms to start from, shaped like the `dictionary` attribute. They are scaled
            to unit length.
        train_dictionary: Whether the atoms learn; if not, only the encoder and the classifier do.
        seed: Seeds the initial dictionary.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(64, 5, 5, 1))
        >>> model = DPSD(kc.layers.LISTAEncoder(32))
        >>> model.compile(keras.optimizers.Adam(0.01))
        >>> _ = model.fit(x, verbose=0)
        >>> model.dictionary.shape, model.infer(x).shape
        ((32, 5, 5, 1), (64, 32))
    """

    def __init__(
        self,
        encoder: keras.layers.Layer,
        num_classes: int | None = None,
        *,
        l1: float = DEFAULT_L1,
        sparsity: float | None = None,
        discriminative_weight: float = 1.0,
        encoder_loss: str = "auto",
        max_iterations: int = 50,
        reseed: bool = True,
        classifier_input: str = "signed",
        classifier_multiplier: float = 1.0,
        dictionary: Any = None,
        train_dictionary: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(encoder, keras.layers.Layer):
            raise _checks.invalid("encoder", encoder, "a Keras layer")
        self.encoder, self._layout = encoder, Layout.of(encoder)
        self.num_classes = (
            None if num_classes is None else _checks.integer("num_classes", num_classes, 2)
        )
        self.sparsity = None if sparsity is None else _checks.number("sparsity", sparsity, 0, 0.999)
        if self.sparsity is not None:
            self._penalty = SteeredPenalty(
                _checks.positive("l1", l1), self.sparsity, dtype=self.dtype_policy, name="penalty"
            )
        self.l1 = l1
        self.discriminative_weight = _checks.number("discriminative_weight", discriminative_weight)
        self.encoder_loss = _checks.choice(
            "encoder_loss", encoder_loss, ("auto", "codes", "energy")
        )
        if encoder_loss == "auto":
            is_deep = isinstance(encoder, LISTAEncoder | UnrolledLISTA) and encoder.steps > 1
            self.encoder_loss = "energy" if is_deep else "codes"
        self.max_iterations = _checks.integer("max_iterations", max_iterations)
        self.classifier_input = _checks.choice(
            "classifier_input", classifier_input, ("signed", "magnitude")
        )
        self.classifier_multiplier = _checks.positive(
            "classifier_multiplier", classifier_multiplier
        )
        self.reseed, self.seed = bool(reseed), seed
        self._dictionary = Dictionary(
            dictionary, bool(train_dictionary), seed, dtype=self.dtype_policy, name="dictionary"
        )
        names = ["reconstruction", "prediction", "sparsity"]
        if self.num_classes:
            self.classifier = keras.layers.Dense(
                num_classes,
                kernel_initializer="zeros",
                dtype=self.variable_dtype,
                name="classifier",
            )
            names.append("accuracy")
        self._means = [keras.metrics.Mean(name=name) for name in names]
        if not self.trainable:
            for layer in self.layers:
                layer.trainable = False

    @property
    def l1(self) -> float:
        """The weight of the sparsity penalty; with `sparsity`, where training has taken it."""
        return self._l1 if self.sparsity is None else float(_batches.to_numpy(self._penalty.l1))

    @l1.setter
    def l1(self, value: float) -> None:
        self._l1 = _checks.number("l1", value)
        if self.sparsity is not None:
            self._penalty.log_l1.assign(math.log(_checks.positive("l1", value)))

    @property
    def dictionary(self) -> Array:
        """A copy of the atoms, `(units, *atom_shape)`, each of unit length."""
        self._require_built()
        atoms = _batches.to_numpy(self._dictionary.atoms)
        return self._layout.from_core(atoms, self._sample_shape)

    def build(self, input_shape: Shape) -> None:
        layout, sample_shape = Layout.of(self.encoder, len(input_shape)), tuple(input_shape[1:])
        if not layout.window:
            if None in sample_shape or not sample_shape:
                raise _checks.invalid(
                    "input_shape", input_shape, "a batch of samples of known size"
                )
            input_shape = (None, math.prod(sample_shape))
        codes = self.encoder(keras.KerasTensor(input_shape, self.compute_dtype))
        self._layout, self._sample_shape = layout, sample_shape
        if self._dictionary.built:
            return
        units, channels = codes.shape[layout.channel_axis], input_shape[layout.channel_axis]
        table = getattr(self.encoder, "connection_table", np.ones((channels, units), bool))
        self._dictionary.create(layout, table)
        if self.num_classes:
            self.classifier.build((None, units))

    def call(
        self,
        inputs: Tensor,
        training: bool | None = None,
        *,
        method: str = "encode",
        codes: Tensor = None,
    ) -> Tensor:
        # Other methods pass through here, so that functional models track and save the weights.
        layout = self._layout
        if method == "decode":
            signals = layout.operator(self._dictionary.atoms).synthesize(self._to_core(inputs))
            return layout.from_core(signals, self._sample_shape)
        if method == "energy":
            x, energy = self._to_core(inputs), self._energy()
            if codes is not None:
                return energy.value(x, self._to_core(codes))
            # At a minimum, the gradient through the codes is zero.
            start = self._to_core(self.call(inputs, training=False))
            return energy.value(x, compiled_minimize(energy, x, start, _INFERENCE_ITERATIONS))
        codes = self.encoder(inputs if layout.window else layout.to_core(inputs), training=training)
        return self._logits(self._to_core(codes)) if method == "classify" else codes

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError(f"{self.name} has no dictionary yet: call `fit` or `build`.")

    def _to_core(self, x: Tensor) -> Tensor:
        return self._layout.to_core(widen(ops.cast(x, self.variable_dtype)))

    def _logits(self, codes: Tensor) -> Tensor:
        signed = self.classifier_input == "signed"
        pooled = pool(codes if signed else magnitude(codes))
        return self.classifier(pooled * self.classifier_multiplier)

    def _energy(self, labels: Tensor = None) -> Energy:
        atoms, term = self._dictionary.atoms, None
        if labels is not None:
            kernel, bias = (widen(ops.convert_to_tensor(w)) for w in self.classifier.weights)
            weight = constant_like(np.array(self.discriminative_weight), atoms)
            term = LabelTerm(labels, kernel * self.classifier_multiplier, bias, weight)
        steered = self.sparsity is not None
        l1 = widen(self._penalty.l1) if steered else constant_like(np.array(self._l1), atoms)
        return Energy(self._layout, self.classifier_input == "magnitude", atoms, l1, term)

    def _one_hot(self, y: Tensor) -> Tensor:
        if y is None:
            return None
        if not self.num_classes:
            raise ValueError("Labels need a classifier: give DPSD `num_classes`, or omit `y`.")
        return widen(_labels.one_hot(y, self.num_classes, self.variable_dtype))

    def _check_labels(self, y: Array) -> None:
        self._one_hot(y[:1])
        _labels.check_labels(y, self.num_classes or 0)

    def _compile_arguments(self, arguments: Config) -> Config:
        if metrics := arguments.get("metrics") or arguments.get("weighted_metrics"):
            raise ValueError(f"DPSD logs its own metrics. Received: metrics={metrics!r}")
        return super()._compile_arguments(arguments)

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        x, samples, labels = _batches.sample(x, y, _RESEEDING_SAMPLES)
        if labels is not None:
            self._check_labels(labels)
        if self._layout.window:
            # The codes of images outweigh their pixels.
            pixels = samples.size // samples.shape[self._layout.channel_axis]
            samples = samples[:: max(1, pixels // (64 * _RESEEDING_SAMPLES))]
        return x, [AtomReseeding(self._dictionary, functools.partial(self._survey, samples))]

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        if training and self.num_classes and y is None:
            raise ValueError(f"DPSD with num_classes={self.num_classes} needs labels: `fit(x, y)`.")
        return x, (self._layout.tapered(self._to_core(x)), self._one_hot(y)), sample_weight

    def compute_loss(
        self,
        x: Tensor = None,
        y: Any = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        (target, labels), predicted = y, self._to_core(y_pred)
        energy = self._energy(labels if training else None)
        codes = energy.minimize(target, predicted, self.max_iterations)
        reconstruction = per_sample(ops.square(energy.residual(target, codes)))
        prediction = per_sample(ops.square(codes - predicted))
        zeros = per_sample(ops.cast(codes == 0, codes.dtype)) / math.prod(codes.shape[1:])
        figures = [reconstruction, prediction, zeros]
        if self.encoder_loss == "energy":
            prediction = energy.encoder_loss(target, predicted, codes)
        losses = reconstruction + prediction + energy.penalty(codes)
        if labels is not None:
            label_loss = _labels.label_crossentropy(labels, self._logits(codes))
            losses = losses + self.discriminative_weight * label_loss
            # z* has seen the label, so it would score well on any labels at all.
            figures.append(_labels.is_correct(labels, self._logits(predicted)))
        for mean, figure in zip(self._means, figures, strict=False):
            mean.update_state(figure, sample_weight)
        if training and self.trainable and self.sparsity is not None:
            self._penalty.steer(zeros)
        return self._total_loss(losses, sample_weight)

    def _as_samples(self, x: Any) -> Array:
        x = real("x", x).astype(self.variable_dtype, copy=False)
        _batches.refuse_empty(x)
        self._ensure_built(x)
        return x

    def _in_batches(self, function: Any, x: Array, *others: Array | None) -> Array:
        """`function` of a few samples at a time, and of the same rows of the `others`."""
        size = max(1, _CODES_PER_BATCH // math.prod(self(x[:1]).shape))
        parts = (
            function(*(None if a is None else a[first : first + size] for a in (x, *others)))
            for first in range(0, len(x), size)
        )
        return np.concatenate([_batches.to_numpy(part) for part in parts])

    def _survey(self, samples: Array) -> Survey:
        samples = self._as_samples(samples)
        inputs = self._to_core(samples)
        energy, target = self._energy(), self._layout.tapered(inputs)

        def solve(x: Array, target: Tensor) -> Tensor:
            return compiled_minimize(energy, target, self._to_core(self(x)), self.max_iterations)

        codes = self._in_batches(solve, samples, target)
        residuals = energy.residual(target, ops.convert_to_tensor(codes))
        return Survey(_batches.to_numpy(inputs), codes, _batches.to_numpy(residuals))

    def infer(self, x: Any, y: Any = None, **options: Any) -> Array:
        """The codes that minimise `E`, shaped like the encoder's, as an array without a gradient.

        Args:
            x: Samples.
            y: Their labels, to include the label term.
            **options: Those of `solvers.sparse_code`, and `l1` in place of the model's. `mask` is
                laid out like `x`, and `initial_codes` like the result. With `y`, the only option
                is `max_iterations`.
        """
        if np.ma.is_masked(x):
            seen = True if options.get("mask") is None else options["mask"]
            options["mask"] = np.logical_and(~np.ma.getmaskarray(x), seen)
            x = x.data
        x = self._as_samples(x)
        if y is None:
            return self._layout.from_core(self._energy().sparse_code(x, **options))
        iterations = options.pop("max_iterations", _INFERENCE_ITERATIONS)
        iterations = _checks.integer("max_iterations", iterations)
        if options:
            raise _checks.invalid("options", options, "no more than `max_iterations`, with `y`")
        y = _batches.to_numpy(y)
        self._check_labels(y)
        if len(y) != len(x):
            raise _checks.invalid("len(y)", len(y), f"that of `x`, {len(x)}")

        def solve(x: Array, y: Array) -> Tensor:
            energy, start = self._energy(self._one_hot(y)), self._to_core(self(x))
            return compiled_minimize(energy, self._to_core(x), start, iterations)

        return self._layout.from_core(self._in_batches(solve, x, y))

    def decode(self, z: Any) -> Tensor:
        """The reconstruction `Dz`, shaped like the input."""
        self._require_built()
        z = z if is_tensor(z) else real("z", z).astype(self.variable_dtype, copy=False)
        self._check_codes("z", z)
        if is_tensor(z):
            return self(z, method="decode")
        return _batches.to_numpy(self.call(z, method="decode"))

    def _check_codes(self, name: str, codes: Tensor) -> None:
        shape, atoms = tuple(codes.shape), self._dictionary.stored.shape
        if len(shape) != len(atoms) or shape[self._layout.channel_axis] != atoms[0]:
            raise _checks.invalid(f"{name}.shape", shape, f"that of codes for {atoms[0]} atoms")

    def energy(self, x: Any, codes: Any = None) -> Tensor:
        """Each sample's `‖x − Dz‖² + l1 · ‖z‖₁`, at its minimum or else at `codes`.

        `energy(x, model(x))` measures the encoder.
        """
        if is_tensor(x) or is_tensor(codes):
            x = x if is_tensor(x) else ops.convert_to_tensor(real("x", x), self.variable_dtype)
            self._ensure_built(x)
            return self(x, method="energy", codes=codes)
        x = self._as_samples(complete("x", x))
        codes = self.infer(x) if codes is None else real("codes", codes)
        self._check_codes("codes", codes)
        if len(codes) != len(x):
            raise _checks.invalid("len(codes)", len(codes), f"that of `x`, {len(x)}")
        return self._in_batches(lambda x, z: self.call(x, method="energy", codes=z), x, codes)

    def classify(self, x: Any) -> Tensor:
        """The classifier's logits on the encoder's codes."""
        if not self.num_classes:
            raise ValueError("This model has no classifier: give DPSD `num_classes`.")
        logits = functools.partial(self.__call__, method="classify")
        return logits(x) if is_tensor(x) else self._in_batches(logits, self._as_samples(x))

    def as_layer(self, patch_shape: Shape | None = None, **options: Any) -> keras.layers.Layer:
        """A convolutional layer that gives, at each position, the codes of the patch there.

        It is a built copy of the encoder, thresholds and inhibition included, and shares no
        weight with the model. A dense encoder other than `LISTAEncoder` or `TanhEncoder` comes
        as a `Sequential`, behind a fixed convolution that cuts the patches.

        Args:
            patch_shape: The shape of a patch, if a dense encoder saw them flattened.
            **options: `strides`, `padding`, `data_format`, `name` or `trainable` of the new layer.
                A dense encoder's patches are taken to have that `data_format` too.
        """
        self._require_built()
        for option in options:
            _checks.choice("options", option, _as_layer.OPTIONS)
        if not self._layout.window:
            return _as_layer.convolution_of_dense(
                self.encoder, self._sample_shape, patch_shape, options
            )
        if patch_shape is not None:
            raise _checks.invalid("patch_shape", patch_shape, "None for a convolutional encoder")
        return _as_layer.copy_of_convolution(
            self.encoder, self._dictionary.stored.shape[1:], options
        )

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "encoder": serialized(self.encoder),
            "num_classes": self.num_classes,
            "l1": self._l1,
            "sparsity": self.sparsity,
            "discriminative_weight": self.discriminative_weight,
            "encoder_loss": self.encoder_loss,
            "max_iterations": self.max_iterations,
            "reseed": self.reseed,
            "classifier_input": self.classifier_input,
            "classifier_multiplier": self.classifier_multiplier,
            "dictionary": serialized(self._dictionary.start),
            "train_dictionary": self._dictionary.learns,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "DPSD":
        absent_from_older_files = {"dictionary": None, "encoder_loss": "codes"}
        return cls(**deserialized(absent_from_older_files | config, "encoder", "dictionary"))
