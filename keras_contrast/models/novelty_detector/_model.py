import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches, _checks
from keras_contrast._batches import likeness
from keras_contrast._ops.resizing import resize, smooth
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.models._base.noise_contrast import NoiseContrastModel
from keras_contrast.models.novelty_detector import _calibration, _contrast, _image_lists
from keras_contrast.models.novelty_detector._corruptions import CORRUPTIONS
from keras_contrast.models.novelty_detector._map_scorer import MapScorer
from keras_contrast.models.novelty_detector._memory import Memory

_SHORTER_SIDE, _IMAGES_FOR_SIZE = 512, 32
# Until `calibrate` measures them: the usual score and its deviation, of the memory and the scorer.
_USUAL_STANDARDS = [[2.85, 0.2], [2.0, 1.5]]


@serializable
class NoveltyDetector(NoiseContrastModel):
    """Finds defects after seeing good images alone.

    `adapt(good)` remembers how good images look in each place, in seconds. `fit(good)` does that
    too, unless it is done, and trains a scorer to tell good images from copies with random local
    corruptions. `compile(optimizer)` needs no loss, and `fit` logs `loss` and `error_rate` as
    `ContrastiveNoise` does. Images have their channels last, and come as an array, a stream of
    batches or a list of mixed sizes.

    The output is a dict. `"map"`, `(n, h, w, 1)`, is high at the pixels of a defect. `"score"`,
    `(n,)`, sums it up: after `calibrate`, in deviations above a usual good image. `"novel"`,
    `(n,)`, says whether the score exceeds the threshold: 1 or 0, which `predict` turns into
    booleans, or NaN while there is no threshold.

    Args:
        size: Images are examined at the good ones' median size and aspect, shrunk until the shorter
            side is at most this; by default 512. A pair `(height, width)` fixes the size. With a
            `scorer` of your own or without `memory`, a number means a square; by default 256.
        reference: The corruptions, applied in turn. Each is `"regions"`, `"bands"`, `"spots"`,
            `"lines"` or a function `(images, seed)` that draws with `keras.random` and returns the
            changed images and a mask of the change, `(n, h, w, 1)`. Register it with Keras to
            save it.
        scorer: A layer or model to replace the small convolutional network. It maps images of
            `size` to a grid of logits of being good, `(n, rows, columns, 1)`.
        mirror: Whether the scorer takes the mirror images of a good image, left to right and top to
            bottom, for good, and averages over all four views. The memory never does.
        memory: Whether `fit` adapts. Without it, the score is the scorer's soft maximum logit.
        value_range: The values of black and white. By default they follow from the type, and are 0
            and 1 for floats, unless `adapt` finds those to run to 255 or 65,535.
        seed: Seeds the initial weights and the corruptions.

    Examples:
        >>> good = kc.data.sample_textures(32, 10).images
        >>> model = NoveltyDetector(seed=0)
        >>> model.adapt(good[:10])
        >>> model.calibrate(good[10:], false_alarm_rate=0.1)
        >>> {name: values.shape for name, values in sorted(model.predict(good, verbose=0).items())}
        {'map': (30, 32, 32, 1), 'novel': (30,), 'score': (30,)}
    """

    def __init__(
        self,
        size: int | tuple[int, int] | None = None,
        *,
        reference: Any = tuple(CORRUPTIONS),
        scorer: keras.layers.Layer | None = None,
        mirror: bool = True,
        memory: bool = True,
        value_range: tuple[float, float] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        if not isinstance(scorer, keras.layers.Layer | None):
            raise _checks.invalid("scorer", scorer, "a Keras layer or model")
        self.size = _checks.pair("size", _contrast.TILE if size is None else size)
        self.mirror, self.memory = bool(mirror), bool(memory)
        if value_range is not None and not (
            len(value_range) == 2 and value_range[0] < value_range[1]
        ):
            raise _checks.invalid("value_range", value_range, "two numbers, black below white")
        self._given_range = value_range and (float(value_range[0]), float(value_range[1]))
        self.value_range = self._given_range
        # Set for as long as `adapt` may still choose the size.
        is_open = (size is None or _checks.is_integer(size)) and scorer is None and self.memory
        self._shorter_side = (_SHORTER_SIDE if size is None else self.size[0]) if is_open else None
        self.reference = _contrast.parsed(reference)
        if scorer is None:
            scorer = MapScorer(seed, dtype=self.dtype_policy, name="scorer")
        self.scorer = scorer
        self._threshold = add_constant_weight(self, "threshold", 0, trainable=False)
        self._calibrated = add_constant_weight(self, "calibrated", 0, trainable=False)
        self._memory = Memory(name="memory")
        self._is_adapted = self._is_trained = False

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
        x = _image_lists.in_unit_range(ops.convert_to_tensor(x), self.value_range)
        return x if len(x.shape) == 4 else ops.expand_dims(x, 3)

    def _opinions(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The scores and the maps of the memory, of the scorer, or of both in that order."""
        opinions = [self._memory(images)] if self._is_adapted else []
        if self._is_trained or not opinions:
            opinions.append(_contrast.scored(self.scorer, self.mirror, images))
        return opinions

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Tensor]:
        if isinstance(inputs, list | tuple):  # From `_prepare`, for the loss.
            logits = _contrast.scored(self.scorer, self.mirror, inputs[0], training)[1]
            return {"map": resize(logits, inputs[0].shape[1:3])}
        x = self._as_images(inputs)
        opinions = [(s, resize(m, self.size)) for s, m in self._opinions(resize(x, self.size))]
        if self._is_adapted:
            standards = ops.convert_to_tensor(self._memory.standards)
            opinions = [
                ((s - standards[i, 0]) / standards[i, 1], (m - standards[i, 0]) / standards[i, 1])
                for i, (s, m) in enumerate(opinions)
            ]
        score, heat = (ops.maximum(*parts) for parts in zip(opinions[0], opinions[-1], strict=True))
        novel = 1 - ops.cast(score <= ops.cast(self._threshold, "float32"), "float32")
        return {
            "map": resize(heat, ops.shape(x)[1:3]),
            "novel": ops.where(self._calibrated > 0, novel, np.nan),
            "score": score,
        }

    def compute_output_shape(self, input_shape: Shape) -> dict[str, Shape]:
        return {"map": (*input_shape[:3], 1), "novel": input_shape[:1], "score": input_shape[:1]}

    def compute_output_spec(self, inputs: Tensor, training: bool | None = None) -> Config:
        shapes = self.compute_output_shape(tuple(keras.tree.flatten(inputs)[0].shape))
        return {name: keras.KerasTensor(shape, "float32") for name, shape in shapes.items()}

    def _any_size_shape(self) -> Shape:
        return (None, None, None, self.channels)

    def _stacked(self, x: Any) -> Array:
        """At the model's size, in the units that it takes as floats."""
        units = self.value_range and (0, 1)
        return np.concatenate(list(_image_lists.batches(_image_lists.each(x), self.size, units)))

    def adapt(self, good: Any) -> None:
        """Learn how good images look, in one pass and without a gradient step.

        It replaces what an earlier `adapt` learned, but keeps the size, and drops the threshold.

        Args:
            good: Good images. Copies count once, and at most 10,000 images are read.
        """
        good, _, _ = super()._checked_data(good, None, None)
        images = _image_lists.each(good, np.random.default_rng(self.seed))
        images = likeness.without_repeats(images)
        first = list(itertools.islice(images, _IMAGES_FOR_SIZE))
        if self._shorter_side and not self._is_trained:
            self.size = _image_lists.typical_size(
                good if isinstance(good, list) else first, self._shorter_side
            )
        self._ensure_built(first[0][None])
        self._check_channels(first[0][None].shape)
        self._shorter_side, self._is_adapted, self.threshold = None, False, None
        self.value_range = self._given_range or _image_lists.range_of(first)
        with _backend.variable_scope(self):
            if not self._memory.built:
                self._memory.build((None, *self.size, self.channels))
            if not self._is_trained:
                self._memory.sketches = likeness.sketches([])
            images = itertools.chain(first, images)
            self._memory.adapt(_image_lists.batches(images, self.size, self.value_range), self.seed)
        self._memory.standards.assign(np.array(_USUAL_STANDARDS))
        self._is_adapted = True
        self.train_function = self.test_function = self.predict_function = None

    def sample_reference(self, good: Any, seed: int | None = None) -> tuple[Array, Array]:
        """Corrupted copies of `good`, at `size` and with a mean near one, and their masks."""
        images = self._stacked(good)
        self._ensure_built(images)
        images, importance = _contrast.corrupted(
            _contrast.with_unit_mean(self._as_images(images)),
            self.reference,
            keras.random.SeedGenerator(seed),
        )
        return _batches.to_numpy(images), _batches.to_numpy(importance) > 0

    def _check_labels(self, y: Array) -> None:
        raise ValueError(
            "NoveltyDetector learns from good images alone, and takes no labels. "
            f"Received: y.shape={y.shape}"
        )

    def _checked_data(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        if _image_lists.is_in_memory(x):
            x = self._stacked(x)
        return super()._checked_data(x, y, sample_weight)

    def _fit_arguments(self, arguments: Config) -> Config:
        if isinstance(validation := arguments.get("validation_data"), list):
            # Keras would read a list of images as (x, y, sample_weight).
            arguments["validation_data"] = (validation,)
        if self.memory and not self._is_adapted and self.compiled:
            x, _, _ = super()._checked_data(arguments.get("x"), arguments.get("y"), None)
            arguments["x"] = x
            if isinstance(x, Iterator):  # It can be read only once.
                first = _image_lists.first_batches(x)
                x, arguments["x"] = iter(first), (batch for batch in itertools.chain(first, x))
            self.adapt(x)
        return super()._fit_arguments(arguments)

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        if self._is_adapted and _batches.is_array(x):
            images = (_image_lists.in_unit_range(image, self.value_range) for image in x)
            self._memory.add_seen(likeness.sketches(likeness.without_repeats(images)))
        return x, []

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        images = resize(self._as_images(x), self.size)
        if isinstance(self.scorer, MapScorer):
            images = _contrast.tile(images, self._noise_seeds)
        images = _contrast.with_unit_mean(images)
        if training:
            images = _contrast.varied(images, self.mirror, self._noise_seeds)
            # The threshold belongs to the weights that are about to change.
            self._calibrated.assign(0.0)
            self._is_trained, self.predict_function = True, None
        images, importance = _contrast.corrupted(images, self.reference, self._noise_seeds)
        # A scorer with coarse cells cannot tell a thin defect from the pixels right beside it.
        clear = ops.cast(ops.equal(smooth(importance, 4), 0), "float32")
        weights = sum(0.5 * part / (ops.mean(part) + 1e-9) for part in (clear, importance))
        return (images,), (ops.cast(ops.equal(importance, 0), "float32"), weights), sample_weight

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

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        if value is not None:
            self._threshold.assign(_checks.number("threshold", value, -math.inf))
        self._calibrated.assign(float(value is not None))

    def calibrate(self, good: Any, false_alarm_rate: float = 0.05) -> None:
        """Set the threshold, so that a new good image is called novel at most this often.

        The rate holds on average over calibration sets, if their images are independent and
        like those to come. A rate of 0.05 needs at least 19 images, and 0.01 needs 99.

        Args:
            good: Good images that the model has not learned from. Look-alikes of those, and of
                each other, do not count.
            false_alarm_rate: Between 0 and 1.
        """
        rate = _checks.number("false_alarm_rate", false_alarm_rate, -math.inf)
        if not 0 < rate < 1:
            raise _checks.invalid("false_alarm_rate", false_alarm_rate, "above 0 and below 1")
        good, _, _ = super()._checked_data(good, None, None)
        if not (self._is_adapted or self._is_trained):
            raise ValueError(f"{self.name} has learned nothing yet. Call `adapt` or `fit` first.")
        images = likeness.without_repeats(_image_lists.each(good))
        score = _image_lists.on_batches(lambda x: [s for s, _ in self._opinions(x)], self.size)
        sketches: list[Array] = []
        parts = []
        for x in _image_lists.batches(images, self.size, self.value_range):
            self._check_pixels(x)
            sketches.extend(likeness.sketches(x))
            parts.append(np.stack(score(x), 1))
        rows = _calibration.distinct(np.array(sketches), self._memory.sketches, rate)
        scores = np.concatenate(parts)[rows]
        if self._is_adapted:
            scores = _calibration.without_strays(scores, rows)
            usual, deviation = scores.mean(0), scores.std(0).clip(1e-3)
            measured = np.stack([usual, deviation], 1)
            self._memory.standards.assign(np.array([*measured, *_USUAL_STANDARDS[len(measured) :]]))
            scores = (scores - usual) / deviation
        self.threshold = _calibration.threshold(scores.max(1), rate)

    def _check_pixels(self, images: Array) -> None:
        self._check_channels(images.shape)
        if self._is_adapted and (peak := images.max()) > 16:
            raise ValueError(
                f"{self.name} learned from pixels in {list(self.value_range or (0, 1))}. "
                f"Received: values up to {peak:.0f} times its white"
            )

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Config:
        """As in Keras. For a list of images of mixed sizes, `"map"` is a list."""
        if _image_lists.is_in_memory(x):
            images = self._stacked(x)
            if self.built:
                self._check_pixels(_image_lists.in_unit_range(images, self.value_range))
            if not args:
                kwargs.setdefault("batch_size", _image_lists.batch_size(self.size))
            result = super().predict(images, *args, **kwargs)
            result["map"] = _image_lists.at_sizes_of(x, result["map"])
        else:
            if self._is_adapted:
                x, first, _ = _batches.sample(x, None, 1)
                self._check_pixels(_image_lists.in_unit_range(first, self.value_range))
            result = super().predict(x, *args, **kwargs)
        if self.threshold is not None:
            return {**result, "novel": result["novel"] > 0}
        warnings.warn(
            f"{self.name} has no threshold, so 'novel' is NaN. Call `calibrate(good)` last.",
            stacklevel=2,
        )
        return result

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["view"] = np.array([*self.size, self.mirror])
        store["state"] = np.array([self._is_adapted, self._is_trained, *(self.value_range or ())])

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (no `__iter__`)
        height, width, mirror = np.array(saved.pop("view")).tolist()
        # Files without a state hold a scorer alone.
        is_adapted, is_trained, *value_range = np.array(saved.pop("state", [0, 1])).tolist()
        if self._shorter_side and is_adapted:
            self.size, self._shorter_side = (height, width), None
        if (height, width, mirror) != (*self.size, self.mirror):
            raise ValueError(
                f"These weights and their threshold need size={height, width} and "
                f"mirror={bool(mirror)}. Received: size={self.size}, mirror={self.mirror}"
            )
        super().load_own_variables(saved)
        self._is_adapted, self._is_trained = bool(is_adapted), bool(is_trained)
        self.value_range, self.predict_function = tuple(value_range) or None, None

    def get_config(self) -> Config:
        is_default = self._shorter_side == _SHORTER_SIDE != self.size[0]
        return {
            **super().get_config(),
            "size": None if is_default else self._shorter_side or self.size,
            "reference": [serialized(part) for part in self.reference],
            "scorer": None if isinstance(self.scorer, MapScorer) else serialized(self.scorer),
            "mirror": self.mirror,
            "memory": self.memory,
            "value_range": self._given_range,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "NoveltyDetector":
        return cls(**deserialized(config, "reference", "scorer"))
