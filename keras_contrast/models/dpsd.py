import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches, _checks, solvers
from keras_contrast._ops.precision import constant_like, widen
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._ops.sums import per_sample
from keras_contrast._ops.synthesis import synthesize
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast.models import _labels
from keras_contrast.models._dictionary import Dictionary, coverage
from keras_contrast.models._reseeding import AtomReseeding
from keras_contrast.models._self_supervised import SelfSupervisedModel
from keras_contrast.solvers._discriminative import LabelTerm, minimize_energy, pool

_RESEEDING_SAMPLES = 2048
_CODES_PER_BATCH = 2**19
_LABELLED_INFERENCE_ITERATIONS = 1000


@functools.lru_cache(maxsize=32)
def _compiled_solver(iterations: int, on_magnitudes: bool) -> Any:
    solve = functools.partial(minimize_energy, iterations=iterations, on_magnitudes=on_magnitudes)
    return _backend.compiled(
        lambda x, atoms, start, l1, term: solve(x, atoms, start, l1, term=term)
    )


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

    Args:
        encoder: A `LISTAEncoder`, a `TanhEncoder` or another layer. A dense one sees each sample
            flattened. A convolutional one (valid, stride 1) trains convolutionally on inputs
            larger than its kernel, with the target tapered towards the borders.
        num_classes: The number of classes, or `None` for PSD.
        l1: The weight of the sparsity penalty. The default suits input of about unit variance.
        discriminative_weight: The weight of the label term.
        max_iterations: FISTA iterations in each step.
        reseed: Whether to replace unused and duplicate atoms between epochs, with what the
            dictionary reconstructs worst.
        classifier_input: `"signed"` is the paper's `Uz`. `"magnitude"` is `U|z|`, which suits
            patches, whose sign says little about their class; `E` is then not convex.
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
        l1: float = 0.5,
        discriminative_weight: float = 1.0,
        max_iterations: int = 50,
        reseed: bool = True,
        classifier_input: str = "signed",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(encoder, keras.layers.Layer):
            raise _checks.invalid("encoder", encoder, "a Keras layer")
        self.encoder = encoder
        self._window = getattr(encoder, "kernel_size", None)
        self._channels_first = bool(self._window) and encoder.data_format == "channels_first"
        if self._window and (geometry := (encoder.padding, encoder.strides)) != ("valid", (1, 1)):
            raise _checks.invalid("encoder's padding and strides", geometry, "('valid', (1, 1))")
        self.num_classes = (
            None if num_classes is None else _checks.integer("num_classes", num_classes, 2)
        )
        self.l1 = _checks.number("l1", l1)
        self.discriminative_weight = _checks.number("discriminative_weight", discriminative_weight)
        self.max_iterations = _checks.integer("max_iterations", max_iterations)
        self.classifier_input = _checks.choice(
            "classifier_input", classifier_input, ("signed", "magnitude")
        )
        self.reseed, self.seed = bool(reseed), seed
        self._dictionary = Dictionary(seed, dtype=self.dtype_policy, name="dictionary")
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

    def build(self, input_shape: Shape) -> None:
        self._atom_shape = tuple(input_shape[1:])
        if not self._window:
            if None in self._atom_shape or not self._atom_shape:
                raise _checks.invalid(
                    "input_shape", input_shape, "a batch of samples of known size"
                )
            input_shape = (None, math.prod(self._atom_shape))
        axis = 1 if self._channels_first else -1
        units = self.encoder(keras.KerasTensor(input_shape, self.compute_dtype)).shape[axis]
        channels = input_shape[axis]
        table = getattr(self.encoder, "connection_table", np.ones((channels, units), bool))
        self._dictionary.create((units, *(self._window or ()), channels), table)
        if self.num_classes:
            self.classifier.build((None, units))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not self._window:
            inputs = ops.reshape(inputs, (-1, math.prod(inputs.shape[1:])))
        return self.encoder(inputs, training=training)

    def _to_last(self, x: Tensor) -> Tensor:
        x = widen(ops.cast(x, self.variable_dtype))
        if not self._window:
            return ops.reshape(x, (-1, math.prod(x.shape[1:])))
        return ops.transpose(x, (0, 2, 3, 1)) if self._channels_first else x

    def _from_last(self, x: Array) -> Array:
        return np.moveaxis(x, 3, 1) if self._channels_first else x

    def _target(self, x: Tensor, taper: bool = True) -> Tensor:
        x = self._to_last(x)
        if not (self._window and taper):
            return x
        if None in tuple(x.shape)[1:]:
            raise _checks.invalid("x.shape", tuple(x.shape), "known, to train convolutionally")
        return x * constant_like(coverage(tuple(x.shape)[1:3], self._window), x)

    def _logits(self, codes: Tensor) -> Tensor:
        return self.classifier(pool(magnitude(codes) if self._on_magnitudes else codes))

    @property
    def _on_magnitudes(self) -> bool:
        return self.classifier_input == "magnitude"

    def _solve(self, solver: Any, x: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        """Call `solver(x, atoms, start, l1, term)`; on patches, with plain matrices."""
        start, atoms, term = self._to_last(self(x)), self._dictionary.atoms, None
        if labels is not None:
            kernel, bias = (widen(ops.convert_to_tensor(w)) for w in self.classifier.weights)
            weight = constant_like(np.array(self.discriminative_weight), start)
            term = LabelTerm(labels, kernel, bias, weight)
        l1 = constant_like(np.array(self.l1), start)
        if tuple(start.shape)[1:-1] != (1, 1):
            return solver(target, atoms, start, l1, term)
        flat = (
            ops.reshape(part, (-1, math.prod(part.shape[1:]))) for part in (target, atoms, start)
        )
        return solver(*flat, l1, term)[:, None, None]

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
        if self._window:
            # The codes of images outweigh their pixels.
            samples = samples[:: max(1, samples[..., 0].size // (64 * _RESEEDING_SAMPLES))]
        return x, [AtomReseeding(samples)]

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        labels, target = self._one_hot(y), self._target(x)
        if training and self.num_classes and labels is None:
            raise ValueError(f"DPSD with num_classes={self.num_classes} needs labels: `fit(x, y)`.")

        def solver(x: Tensor, atoms: Tensor, start: Tensor, l1: Tensor, term: Any) -> Tensor:
            return minimize_energy(
                x, atoms, start, l1, self.max_iterations, term, self._on_magnitudes
            )

        codes = self._solve(solver, x, target, labels if training else None)
        return x, (target, ops.stop_gradient(codes), labels), sample_weight

    def compute_loss(
        self,
        x: Tensor = None,
        y: Any = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        target, codes, labels = y
        predicted, atoms = self._to_last(y_pred), self._dictionary.atoms
        reconstruction = per_sample(ops.square(target - synthesize(codes, atoms)))
        prediction = per_sample(ops.square(codes - predicted))
        zeros = per_sample(ops.cast(codes == 0, codes.dtype)) / math.prod(codes.shape[1:])
        figures = [reconstruction, prediction, zeros]
        losses = reconstruction + prediction + self.l1 * per_sample(ops.abs(codes))
        if labels is not None:
            label_loss = _labels.label_crossentropy(labels, self._logits(codes))
            losses = losses + self.discriminative_weight * label_loss
            # z* has seen the label, so it would score well on any labels at all.
            figures.append(_labels.is_correct(labels, self._logits(predicted)))
        for mean, figure in zip(self._means, figures, strict=False):
            mean.update_state(figure, sample_weight)
        return self._total_loss(losses, sample_weight)

    def _in_batches(self, x: Any) -> tuple[Array, list[slice]]:
        x = _batches.to_numpy(x).astype(self.variable_dtype, copy=False)
        if not len(x):
            raise ValueError("`x` must hold at least one sample. Received: an empty array")
        self._ensure_built(x)
        size = max(1, _CODES_PER_BATCH // math.prod(self(x[:1]).shape))
        return x, [slice(first, first + size) for first in range(0, len(x), size)]

    def _solve_batches(self, x: Any, y: Any, iterations: int, taper: bool) -> tuple[Array, Array]:
        """The targets and their codes, both channels last."""
        x, batches = self._in_batches(x)
        solver, parts = _compiled_solver(iterations, self._on_magnitudes), []
        for rows in batches:
            target = self._target(x[rows], taper)
            codes = self._solve(
                solver, x[rows], target, None if y is None else self._one_hot(y[rows])
            )
            parts.append((_batches.to_numpy(target), _batches.to_numpy(codes)))
        return np.concatenate([part[0] for part in parts]), np.concatenate(
            [part[1] for part in parts]
        )

    def infer(self, x: Any, y: Any = None) -> Array:
        """The codes that minimise `E`, shaped like the encoder's; the label term needs `y`."""
        if y is not None:
            y = _batches.to_numpy(y)
            self._check_labels(y)
            if len(y) != len(x):
                raise _checks.invalid("len(y)", len(y), f"that of `x`, {len(x)}")
            codes = self._solve_batches(x, y, _LABELLED_INFERENCE_ITERATIONS, taper=False)[1]
            return self._from_last(codes)
        x, _ = self._in_batches(x)
        target, atoms = map(_batches.to_numpy, (self._to_last(x), self._dictionary.atoms))
        if target.ndim == 4 and target.shape[1:] == atoms.shape[1:]:
            flat = target.reshape(len(x), -1), atoms.reshape(len(atoms), -1)
            return self._from_last(solvers.sparse_code(*flat, self.l1).codes[:, None, None])
        return self._from_last(solvers.sparse_code(target, atoms, self.l1).codes)

    def decode(self, z: Any) -> Array:
        """The reconstruction `Dz`, shaped like the input."""
        x = solvers.decode(self._to_last(z), self._dictionary.atoms)
        return self._from_last(x) if self._window else x.reshape(-1, *self._atom_shape)

    def classify(self, x: Any) -> Array:
        """The classifier's logits on the encoder's codes."""
        if not self.num_classes:
            raise ValueError("This model has no classifier: give DPSD `num_classes`.")
        x, batches = self._in_batches(x)
        logits = [self._logits(self._to_last(self(x[rows]))) for rows in batches]
        return np.concatenate([_batches.to_numpy(part) for part in logits])

    @property
    def dictionary(self) -> Array:
        """The atoms, `(units, *atom_shape)`, each of unit length."""
        if not self.built:
            raise ValueError(f"{self.name} has no dictionary yet: call `fit` or `build`.")
        atoms = _batches.to_numpy(self._dictionary.atoms)
        return self._from_last(atoms) if self._window else atoms.reshape(-1, *self._atom_shape)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "encoder": serialized(self.encoder),
            "num_classes": self.num_classes,
            "l1": self.l1,
            "discriminative_weight": self.discriminative_weight,
            "max_iterations": self.max_iterations,
            "reseed": self.reseed,
            "classifier_input": self.classifier_input,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "DPSD":
        return cls(**deserialized(config, "encoder"))
