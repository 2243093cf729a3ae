import math
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.resizing import resize, smooth
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.models._base.noise_contrast import NoiseContrastModel
from keras_contrast.models.novelty_detector import _image_lists
from keras_contrast.models.novelty_detector._corruptions import CORRUPTIONS, Draws
from keras_contrast.models.novelty_detector._map_scorer import MapScorer

# Of the soft maximum. At zero, a wide and faint defect would count no more than its worst cell.
_TEMPERATURE = 0.7


def _with_unit_mean(images: Tensor) -> Tensor:
    images = images - ops.minimum(ops.min(images, (1, 2, 3), keepdims=True), 0.0)
    return images / (ops.mean(images, (1, 2, 3), keepdims=True) + 1e-12)


def _parsed(reference: Any) -> tuple[Any, ...]:
    parts = tuple(reference) if isinstance(reference, list | tuple) else (reference,)
    if not parts:
        raise _checks.invalid("reference", reference, "one or more corruptions")
    return tuple(p if callable(p) else _checks.choice("reference", p, CORRUPTIONS) for p in parts)


@serializable
class NoveltyDetector(NoiseContrastModel):
    """Finds defects after seeing good images alone: noise contrast at every position.

    Each image is stretched to `size` and divided by its mean. A scorer learns to tell good images
    from copies with random local corruptions, drawn afresh at every step. `compile(optimizer)`
    needs no loss, and `fit(good)` logs `loss` and `error_rate` as `ContrastiveNoise` does. Images
    have their channels last, and come as an array, a stream of batches or a list of mixed sizes.

    The output is a dict. `"map"`, `(n, h, w, 1)`, is the logit of a corruption at each pixel.
    `"score"`, `(n,)`, is its soft maximum on the scorer's grid. `"novel"`, `(n,)`, says whether the
    score exceeds the threshold: 1 or 0, which `predict` turns into booleans, or NaN until
    `calibrate`.

    Args:
        size: The side, or `(height, width)`, at which images are examined.
        reference: The corruptions, applied in turn. Each is `"regions"`, `"bands"`, `"spots"`,
            `"lines"` or a function `(images, seed)` that draws with `keras.random` and returns the
            changed images and a mask of the change, `(n, h, w, 1)`. Register it with Keras to
            save it.
        scorer: A layer or model to replace the small convolutional network. It maps images of
            `size` to a grid of logits of being good, `(n, rows, columns, 1)`.
        mirror: Whether the mirror images of a good image, left to right and top to bottom, count
            as good. Outside training, the logits are then the mean of all four views.
        seed: Seeds the initial weights and the corruptions.

    Examples:
        >>> good = kc.data.sample_textures(32, 10).images
        >>> model = NoveltyDetector(32, seed=0)
        >>> model.calibrate(good)  # After `compile` and `fit`, and on other images.
        >>> {name: values.shape for name, values in sorted(model.predict(good, verbose=0).items())}
        {'map': (30, 32, 32, 1), 'novel': (30,), 'score': (30,)}
    """

    def __init__(
        self,
        size: int | tuple[int, int] = 256,
        *,
        reference: Any = tuple(CORRUPTIONS),
        scorer: keras.layers.Layer | None = None,
        mirror: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if not isinstance(scorer, keras.layers.Layer | None):
            raise _checks.invalid("scorer", scorer, "a Keras layer or model")
        self.size, self.mirror = _checks.pair("size", size), bool(mirror)
        self.reference = _parsed(reference)
        if scorer is None:
            scorer = MapScorer(seed, dtype=self.dtype_policy, name="scorer")
        self.scorer = scorer
        self._threshold = add_constant_weight(self, "threshold", 0, trainable=False)
        self._calibrated = add_constant_weight(self, "calibrated", 0, trainable=False)

    def build(self, input_shape: Shape) -> None:
        self.channels = _image_lists.channels(tuple(input_shape))
        logits = self.scorer(keras.KerasTensor((None, *self.size, self.channels)))
        if len(logits.shape) != 4 or logits.shape[3] != 1:
            raise _checks.invalid("scorer's output shape", logits.shape, "(n, rows, columns, 1)")

    def _check_channels(self, shape: Shape) -> None:
        if _image_lists.channels(shape) != self.channels:
            expected = f"that of images with {self.channels} channels, as in training"
            raise _checks.invalid("x.shape", shape, expected)

    def _as_images(self, x: Tensor) -> Tensor:
        self._check_channels(tuple(x.shape))
        x = ops.cast(x, "float32")
        return x if len(x.shape) == 4 else ops.expand_dims(x, 3)

    def _logits(self, images: Tensor, training: bool | None) -> Tensor:
        if training or not self.mirror:
            return ops.cast(self.scorer(images, training=training), "float32")
        for axis in (1, 2):
            images = ops.concatenate([images, ops.flip(images, axis)], 0)
        logits = ops.cast(self.scorer(images, training=training), "float32")
        for axis in (2, 1):
            plain, mirrored = ops.split(logits, 2, 0)
            logits = (plain + ops.flip(mirrored, axis)) / 2
        return logits

    def call(self, inputs: Tensor, training: bool | None = None) -> dict[str, Tensor]:
        x = self._as_images(inputs)
        novelty = -self._logits(_with_unit_mean(resize(x, self.size)), training)
        peak = ops.max(novelty, (1, 2, 3), keepdims=True)
        spread = ops.sum(ops.exp((novelty - peak) / _TEMPERATURE), (1, 2, 3))
        score = peak[:, 0, 0, 0] + _TEMPERATURE * ops.log(spread)
        novel = 1 - ops.cast(score <= ops.cast(self._threshold, "float32"), "float32")
        return {
            "map": resize(resize(novelty, self.size), ops.shape(x)[1:3]),
            "novel": ops.where(self._calibrated > 0, novel, np.nan),
            "score": score,
        }

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        return {"map": (*input_shape[:3], 1), "novel": input_shape[:1], "score": input_shape[:1]}

    def compute_output_spec(self, inputs: Tensor, training: bool | None = None) -> Config:
        shapes = self.compute_output_shape(tuple(inputs.shape))
        return {name: keras.KerasTensor(shape, "float32") for name, shape in shapes.items()}

    def _any_size_shape(self) -> Shape:
        return (None, None, None, self.channels)

    def _varied(self, images: Tensor) -> Tensor:
        """Equally good images: mirrored, and with another gamma."""
        draw = Draws(images, self._noise_seeds, 3)
        for axis in (1, 2) if self.mirror else ():
            images = ops.where(draw.chance(0.5) > 0, ops.flip(images, axis), images)
        return _with_unit_mean(ops.exp(ops.log(images + 1e-6) * draw.log_uniform(0.8, 1.25)))

    def _corrupted(self, images: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
        """The images, and each pixel's importance as reference, which is zero where untouched."""
        importance = ops.zeros_like(images[..., :1])
        for part in self.reference:
            result = (part if callable(part) else CORRUPTIONS[part])(images, seed)
            shapes = [(*self.size, self.channels), (*self.size, 1)]
            if not isinstance(result, Sequence) or [tuple(r.shape)[1:] for r in result] != shapes:
                raise _checks.invalid("reference", part, "a function that returns (images, mask)")
            images, mask = (ops.cast(values, "float32") for values in result)
            # Counting pixels alone, large shapes would drown small ones, and so would large kinds.
            weights = mask * ops.rsqrt(ops.sum(mask, (1, 2, 3), keepdims=True) + 1)
            importance = importance + weights / (ops.mean(weights) + 1e-9)
        return images, importance

    def sample_reference(self, good: Any, seed: int | None = None) -> tuple[Array, Array]:
        """Corrupted copies of `good`, at `size` and with a mean near one, and their masks."""
        images = _image_lists.stacked(good, self.size)
        self._ensure_built(images)
        images, importance = self._corrupted(
            _with_unit_mean(self._as_images(images)), keras.random.SeedGenerator(seed)
        )
        return _batches.to_numpy(images), _batches.to_numpy(importance) > 0

    def _check_labels(self, y: Array) -> None:
        raise ValueError(
            "NoveltyDetector learns from good images alone, and takes no labels. "
            f"Received: y.shape={y.shape}"
        )

    def _checked_data(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        if _image_lists.is_in_memory(x):
            x = _image_lists.stacked(x, self.size)
        return super()._checked_data(x, y, sample_weight)

    def _fit_arguments(self, arguments: Config) -> Config:
        if isinstance(validation := arguments.get("validation_data"), list):
            # Keras would read a list of images as (x, y, sample_weight).
            arguments["validation_data"] = (validation,)
        return super()._fit_arguments(arguments)

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        images = _with_unit_mean(resize(self._as_images(x), self.size))
        if training:
            images = self._varied(images)
            # The threshold belongs to the weights that are about to change.
            self._calibrated.assign(0.0)
        images, importance = self._corrupted(images, self._noise_seeds)
        # A scorer with coarse cells cannot tell a thin defect from the pixels right beside it.
        clear = ops.cast(ops.equal(smooth(importance, 4), 0), "float32")
        weights = sum(0.5 * part / (ops.mean(part) + 1e-9) for part in (clear, importance))
        return images, (ops.cast(ops.equal(importance, 0), "float32"), weights), sample_weight

    def _by_pixel(self, y: Any, y_pred: Config, sample_weight: Tensor) -> tuple[Tensor, ...]:
        """Columns of each pixel's label, its logit of being good, and its weight."""
        is_good, weights = y
        if sample_weight is not None:
            weights = weights * ops.reshape(sample_weight, (-1, 1, 1, 1))
        return tuple(ops.reshape(part, (-1, 1)) for part in (is_good, -y_pred["map"], weights))

    def compute_loss(
        self,
        x: Tensor = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        is_good, logits, weights = (p[:, 0] for p in self._by_pixel(y, y_pred, sample_weight))
        return self._total_loss(self._contrast(is_good, logits, weights), weights)

    def compute_metrics(
        self, x: Tensor, y: Any, y_pred: Config, sample_weight: Tensor = None
    ) -> Config:
        # Keras builds the user's metrics on a raw batch, which has no labels yet.
        if not isinstance(y, tuple):
            y = (ops.ones_like(y_pred["map"]),) * 2
        is_good, logits, weights = self._by_pixel(y, y_pred, sample_weight)
        return super().compute_metrics(x, is_good, logits, weights[:, 0])

    @property
    def threshold(self) -> float | None:
        """The score above which an image is novel; `None` until `calibrate`, or after training."""
        return float(self._threshold.numpy()) if self._calibrated.numpy() else None

    def calibrate(self, good: Any, false_alarm_rate: float = 0.05) -> None:
        """Set the threshold, so that a new good image is called novel at most this often.

        The rate holds on average over calibration sets, if their images are independent and
        like those to come. A rate of 0.05 needs at least 19 images, and 0.01 needs 99.

        Args:
            good: Good images that `fit` has not seen.
            false_alarm_rate: Between 0 and 1.
        """
        rate = _checks.number("false_alarm_rate", false_alarm_rate, -math.inf)
        if not 0 < rate < 1:
            raise _checks.invalid("false_alarm_rate", false_alarm_rate, "above 0 and below 1")
        good, _, _ = self._checked_data(good, None, None)
        batches = (_image_lists.stacked(x, self.size) for x, _, _ in _batches.iterate(good, 32))
        scores = np.sort([score for x in batches for score in self.predict_on_batch(x)["score"]])
        # A new score is equally likely to fall in each of the n + 1 gaps.
        gaps = math.floor((len(scores) + 1) * rate + 1e-9)
        if not gaps:
            raise ValueError(
                f"A `false_alarm_rate` of {rate} needs at least {math.ceil(1 / rate - 1e-9) - 1} "
                f"images in `good`. Received: {len(scores)}"
            )
        self._threshold.assign(scores[-min(gaps, len(scores))])
        self._calibrated.assign(1.0)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Config:
        """As in Keras. For a list of images of mixed sizes, `"map"` is a list."""
        if _image_lists.is_in_memory(x):
            images = _image_lists.stacked(x, self.size)
            if self.built:
                self._check_channels(images.shape)
            result = super().predict(images, *args, **kwargs)
            result["map"] = _image_lists.at_sizes_of(x, result["map"])
        else:
            result = super().predict(x, *args, **kwargs)
        if self.threshold is not None:
            return {**result, "novel": result["novel"] > 0}
        warnings.warn(
            f"{self.name} has no threshold, so 'novel' is NaN. Call `calibrate(good)` after `fit`.",
            stacklevel=2,
        )
        return result

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["view"] = np.array([*self.size, self.mirror])

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (no `__iter__`)
        height, width, mirror = np.array(saved.pop("view")).tolist()
        if (height, width, mirror) != (*self.size, self.mirror):
            raise ValueError(
                f"These weights and their threshold need size={height, width} and "
                f"mirror={bool(mirror)}. Received: size={self.size}, mirror={self.mirror}"
            )
        super().load_own_variables(saved)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "size": self.size,
            "reference": [serialized(part) for part in self.reference],
            "scorer": None if isinstance(self.scorer, MapScorer) else serialized(self.scorer),
            "mirror": self.mirror,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "NoveltyDetector":
        return cls(**deserialized(config, "reference", "scorer"))
