import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks, _internals
from keras_contrast._ops.precision import widen
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast.layers import Whitening
from keras_contrast.models._base import sliding
from keras_contrast.models._base.noise_contrast import NoiseContrastModel
from keras_contrast.models._base.self_supervised import has_labels
from keras_contrast.models.contrastive_noise._references import GaussianReference, MarginalReference
from keras_contrast.models.contrastive_noise._scorers import OneLayerScorer, as_nonlinearity
from keras_contrast.models.pooled_scorer import PooledScorer

_ICA_SAMPLES = 50_000


@serializable
class ContrastiveNoise(NoiseContrastModel):
    """Learns features by telling data from reference noise (Gutmann and Hyvärinen).

    The model whitens each sample, scales it to a common length, and outputs the logit
    `y(x) = Σ g(w·x + b) + γ` of its being data, as `(batch, 1)`. Samples may have any shape.

    `compile(optimizer)` needs no loss. `fit(x)` draws fresh reference data at every step;
    `fit(x, y)` takes yours, with `y = 0` for reference. It logs `loss`, in nats, and
    `error_rate`; Keras's metrics for probabilities get the sigmoid of the logit. Everything you
    pass or get is in raw input space.

    Args:
        units: The number of features.
        nonlinearity: `g`: a layer, a Keras activation, or one of `"symmetric_logistic"`,
            `"linear_threshold"`, `"squared_threshold"`, `"learned"`, `"quadratic"` and
            `"logistic"`.
        use_bias: Whether features have biases. The paper gives them to tanh and logistic only.
        whitening: An adapted `Whitening`. Without one, the input must be white already.
        normalize: Whether to scale whitened samples to length √dimension.
        reference: `"gaussian"` has the data's mean and covariance. `"marginals"` also has the
            distributions of its independent components, measured by the first `fit`. Or a
            function `(n, seed)` that draws `n` raw samples with `keras.random`; register it with
            Keras to save it.
        scorer: A layer or model to replace the one-layer network, such as `PooledScorer`. It
            maps flat whitened samples to one logit each.
        seed: Seeds the initial weights and the reference data.

    Examples:
        >>> x = np.random.default_rng(0).laplace(size=(2000, 4)) / np.sqrt(2)
        >>> model = ContrastiveNoise(8, seed=0)
        >>> model.compile(keras.optimizers.Adam(0.02))
        >>> sorted(model.fit(x, batch_size=500, verbose=0).history)
        ['error_rate', 'loss']
    """

    def __init__(
        self,
        units: int = 100,
        nonlinearity: Any = "symmetric_logistic",
        *,
        use_bias: bool = False,
        whitening: Whitening | None = None,
        normalize: bool = True,
        reference: Any = "gaussian",
        scorer: keras.layers.Layer | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if not isinstance(whitening, Whitening | None):
            raise _checks.invalid("whitening", whitening, "an adapted `Whitening` layer")
        if not isinstance(scorer, keras.layers.Layer | None):
            raise _checks.invalid("scorer", scorer, "a Keras layer or model")
        self.units, self.use_bias = _checks.integer("units", units), bool(use_bias)
        self.whitening, self.normalize = whitening, bool(normalize)
        if scorer is None:
            g = as_nonlinearity(nonlinearity, self.dtype_policy)
            scorer = OneLayerScorer(
                units, g, use_bias, seed, dtype=self.dtype_policy, name="scorer"
            )
        self.scorer = scorer
        self.reference = reference
        if not callable(reference):
            self._sampler = (
                GaussianReference(dtype=self.dtype_policy)
                if _checks.choice("reference", reference, ("gaussian", "marginals")) == "gaussian"
                else MarginalReference(seed, dtype=self.dtype_policy)
            )

    def build(self, input_shape: Shape) -> None:
        self._sample_shape = tuple(input_shape[1:])
        if None in self._sample_shape or not self._sample_shape:
            raise _checks.invalid("input_shape", input_shape, "a batch of samples of known size")
        self._rank = width = math.prod(self._sample_shape)
        if self.whitening is not None:
            if not self.whitening.built:
                self.whitening.build(input_shape)
            if math.prod(self.whitening.sample_shape) != width:
                expected = f"{self.whitening.sample_shape}, which `whitening` was adapted to"
                raise _checks.invalid("x.shape[1:]", self._sample_shape, expected)
            self._rank = self.whitening.components
            width = self.whitening.compute_output_shape(input_shape)[1]
        if not callable(self.reference):
            self._sampler.build((None, self._rank))
        logits = self.scorer(keras.KerasTensor((None, width), self.compute_dtype))
        if tuple(logits.shape[1:]) not in ((), (1,)):
            raise _checks.invalid("scorer's output shape", logits.shape, "(batch, 1)")

    def _check_shape(self, shape: Shape) -> None:
        """A sample may also come flat, or without its axes of length one."""
        given, known = ([side for side in s if side != 1] for s in (shape[1:], self._sample_shape))
        if None in given or (
            given != known
            and not (math.prod(given) == math.prod(known) and min(len(given), len(known)) == 1)
        ):
            expected = f"{self._sample_shape}, as in training; `as_layer()` takes whole images"
            raise _checks.invalid("x.shape[1:]", tuple(shape[1:]), expected)

    def _whiten(self, inputs: Tensor) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        x = ops.reshape(ops.cast(inputs, self.variable_dtype), (-1, math.prod(inputs.shape[1:])))
        return widen(x) if self.whitening is None else self.whitening.transform(x)

    @property
    def _rotation(self) -> Tensor:
        """From whitened samples to principal components, where the two differ."""
        return self.whitening.basis if self.whitening and self.whitening.method == "zca" else None

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = self._whiten(inputs)
        if self.normalize:
            variance = ops.sum(x * x, 1, keepdims=True) / self._rank
            x = x * ops.rsqrt(ops.maximum(variance, 1e-12))
        return widen(ops.reshape(self.scorer(x, training=training), (-1, 1)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.built:
            self._check_shape(input_shape)
        return (input_shape[0], 1)

    def _draw(self, count: Any, seed: keras.random.SeedGenerator) -> Tensor:
        if callable(self.reference):
            noise = self.reference(count, seed)
            if not ops.is_tensor(noise):
                # An array would be compiled into the step, and never drawn again.
                raise ValueError(
                    "`reference` must draw with `keras.random`. To use arrays, pass them to "
                    f"`fit(x, y)` with y = 0. Received: a {type(noise).__name__}"
                )
        else:
            noise = self._sampler.sample(count, seed)
            if self._rotation is not None:
                noise = ops.matmul(noise, ops.transpose(self._rotation))
            if self.whitening is not None:
                noise = self.whitening.inverse(noise)
        return ops.reshape(ops.cast(noise, self.variable_dtype), (count, *self._sample_shape))

    def sample_reference(self, n: int, seed: int | None = None) -> Array:
        """Draw `n` reference samples, shaped like the input."""
        self._require_built()
        if not callable(self.reference) and not self._sampler.adapted:
            raise ValueError("reference='marginals' is measured by `fit`; call that first.")
        return _batches.to_numpy(
            self._draw(_checks.integer("n", n), keras.random.SeedGenerator(seed))
        )

    def _require_built(self) -> None:
        self._require_adapted()
        if not self.built:
            if self.whitening is None:
                raise ValueError(f"{self.name} does not know its input yet: call `fit` or `build`.")
            self.build((None, *self.whitening.sample_shape))

    def _require_adapted(self) -> None:
        if self.whitening is not None and not self.whitening.adapted:
            raise ValueError("`whitening` must be adapted: call `whitening.adapt(x)` first.")

    def _check_labels(self, y: Array) -> None:
        if y.size != len(y) or not np.isin(y, (0, 1)).all():
            raise ValueError(
                "`y` must hold one label a sample, 1 for data and 0 for reference. "
                f"Received: y.shape={y.shape} with the values {np.unique(y)[:5]}"
            )

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        self._require_adapted()
        if self.reference == "marginals" and not (self.built and self._sampler.adapted):
            x, samples, labels = _batches.sample(x, y, _ICA_SAMPLES, most_values=2**25)
            self._ensure_built(samples)
            white = self._whiten(samples if labels is None else samples[labels.ravel() == 1])
            if self._rotation is not None:
                white = ops.matmul(white, self._rotation)
            self._sampler.adapt(_batches.to_numpy(white))
        elif _batches.is_array(x):
            self._ensure_built(x)
        return x, []

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        if y is not None:
            return x, ops.reshape(ops.cast(y, x.dtype), (-1, 1)), sample_weight
        self._check_shape(tuple(x.shape))
        count = ops.shape(x)[0]
        x = ops.reshape(x, (-1, *self._sample_shape))
        noise = self._draw(count, self._noise_seeds)
        ones = ops.ones((count, 1), x.dtype)
        if sample_weight is not None:
            sample_weight = ops.concatenate([sample_weight, sample_weight])
        # One batch for both classes, or a scorer's batch statistics would give the class away.
        return ops.concatenate([x, noise]), ops.concatenate([ones, 1 - ones]), sample_weight

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        y, logits = y[:, 0], y_pred[:, 0]
        # Compiled code cannot raise, so a bad label late in a stream makes the loss NaN.
        losses = ops.where(
            ops.logical_and(y >= 0, y <= 1), self._contrast(y, logits, sample_weight), np.nan
        )
        return self._total_loss(losses, sample_weight)

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Config:
        # Keras builds the user's metrics on a raw batch, whose labels are flat or absent.
        y = ops.reshape(y, (-1, 1)) if has_labels(y) else ops.ones_like(y_pred)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def log_density(self, x: Any) -> Tensor:
        """The estimated log density of each raw sample, `(n,)`: the logit plus the reference's.

        It needs `reference="gaussian"`, `normalize=False`, and training on as much reference as
        data, as in `fit(x)`. If the whitening drops components, it is the density of the
        projection onto those kept. A tensor gives a tensor, and an array an array.
        """
        if self.reference != "gaussian":
            raise _checks.invalid("reference", self.reference, "'gaussian' for `log_density`")
        if self.normalize:
            expected = "False for `log_density`, or the model sees no sample's contrast"
            raise _checks.invalid("normalize", self.normalize, expected)
        self._require_built()
        is_tensor = ops.is_tensor(x) or keras.backend.is_keras_tensor(x)
        x = x if is_tensor else ops.convert_to_tensor(np.asarray(x, self.variable_dtype))
        rank, log_volume = self._rank, 0.0
        if self.whitening is not None:
            basis, matrix = self.whitening.basis, self.whitening.matrix
            gains = ops.norm(ops.matmul(ops.transpose(basis), matrix), axis=1)
            # A layer that was built before `adapt` may have components beyond the data's rank.
            rank = ops.sum(ops.cast(gains > 0, gains.dtype))
            log_volume = ops.sum(ops.log(ops.where(gains > 0, gains, 1.0)))
        energy = ops.sum(ops.square(self._whiten(x)), 1) + rank * math.log(2 * math.pi)
        values = self(x)[:, 0] - energy / 2 + log_volume
        return values if is_tensor else _batches.to_numpy(values)

    @property
    def nonlinearity(self) -> keras.layers.Layer | None:
        """The layer that computes `g`; `None` with a `scorer`."""
        return self.scorer.nonlinearity if isinstance(self.scorer, OneLayerScorer) else None

    @property
    def offset(self) -> float | None:
        """The learned γ; `None` with a `scorer`."""
        return float(self.scorer.offset.numpy()) if self.nonlinearity is not None else None

    def as_layer(
        self,
        *,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
    ) -> keras.Sequential:
        """A layer that outputs `g(w·x + b)` of each unit for the patch at each position.

        It takes raw images of any size, and holds copies of the whitening and the scaling, both
        frozen, and of the weights, biases and nonlinearity. With a `PooledScorer` it outputs the
        pools. For a model of vectors it acts like `Dense`.

        Args:
            strides: The distance between patches.
            padding: `"valid"`, or `"same"` to pad the image with zeros.
            data_format: Where both the training patches and the images have their channels.
            name: The layer's name.

        Examples:
            >>> model = ContrastiveNoise(8)
            >>> model.build((None, 5, 5, 1))
            >>> tuple(model.as_layer()(np.ones((1, 12, 9, 1))).shape)
            (1, 8, 5, 8)
        """
        self._require_built()
        if isinstance(self.scorer, OneLayerScorer):
            units = [self.scorer.dense, self.scorer.nonlinearity]
        elif isinstance(self.scorer, PooledScorer):
            units = [self.scorer.dense, self.scorer.energy]
        else:
            raise _checks.invalid("scorer", self.scorer, "the default or a `PooledScorer`")
        size = math.prod(self._sample_shape)
        matrix = np.eye(size)
        if self.whitening is not None:
            matrix = _batches.to_numpy(self.whitening.matrix).astype("float64")
            matrix = matrix - matrix.mean(0) if self.whitening.remove_dc else matrix
        offset = _batches.to_numpy(self._whiten(np.zeros((1, size))))[0]
        (dense, after), width = units, matrix.shape[1]
        after = sliding.copied(after, (dense.units,)) if after.weights else after
        steps = [sliding.copied(dense, (width,)), after]
        if self.normalize:
            scale = keras.layers.RMSNormalization(
                epsilon=1e-12, dtype=self.variable_dtype, trainable=False
            )
            gains = np.full(width, (self._rank / width) ** 0.5)
            steps.insert(0, sliding.built(scale, (width,), [gains]))
        options: Config = {"strides": strides, "padding": padding, "data_format": data_format}
        layer = sliding.on_patches(
            self._sample_shape, (matrix, offset), steps, self.dtype_policy, name=name, **options
        )
        if self.whitening is not None:
            layer.copy_scale(self.whitening)
        return layer

    @property
    def kernel(self) -> Array:
        """The first layer's weights on whitened samples, `(dimension, units)`."""
        self._require_built()
        pending = [self.scorer]
        while pending:
            layer = pending.pop(0)
            if len(getattr(getattr(layer, "kernel", None), "shape", ())) == 2:
                return _batches.to_numpy(ops.convert_to_tensor(layer.kernel))
            pending[:0] = _internals.children(layer)
        raise ValueError("`scorer` has no dense layer whose weights could be shown.")

    def _in_raw_space(self, dewhiten: bool) -> Array:
        weights = self.kernel.T
        if self.whitening is not None and dewhiten:
            weights = weights @ _batches.to_numpy(self.whitening.inverse_matrix)
        elif self.whitening is not None:
            weights = weights @ _batches.to_numpy(self.whitening.matrix).T
        return weights.reshape(-1, *self._sample_shape)

    @property
    def features(self) -> Array:
        """The dewhitened weights, `(units, *input_shape)`: the patterns that units respond to."""
        return self._in_raw_space(dewhiten=True)

    @property
    def filters(self) -> Array:
        """The weights to apply to raw input less its mean, `(units, *input_shape)`."""
        return self._in_raw_space(dewhiten=False)

    def get_config(self) -> Config:
        one_layer = self.nonlinearity is not None
        return {
            **super().get_config(),
            "units": self.units,
            "nonlinearity": serialized(self.nonlinearity),
            "use_bias": self.use_bias,
            "whitening": serialized(self.whitening),
            "normalize": self.normalize,
            "reference": serialized(self.reference),
            "scorer": None if one_layer else serialized(self.scorer),
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "ContrastiveNoise":
        return cls(**deserialized(config, "nonlinearity", "whitening", "reference", "scorer"))
