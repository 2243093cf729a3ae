import math
import warnings
from importlib import resources
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_contrast import _backend, _batches, _checks
from keras_contrast._ops.normalization import local_blur
from keras_contrast._ops.products import project
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast.models._base.self_supervised import SelfSupervisedModel
from keras_contrast.models.denoiser import _estimation, _planes, _restoration, _windows
from keras_contrast.models.denoiser._adaptive_lista import AdaptiveLISTA
from keras_contrast.models.denoiser._noise_model import NoiseModel

# The error grows about as this power of σ, so dividing by it gives all levels the same say.
_ERROR_GROWTH = 1.2
# The step of the finite difference in Stein's estimate, as a share of σ. Through thresholds, a
# short step gives a truer estimate but far noisier gradients.
_TRAINING_PROBE, _SCORING_PROBE = 0.3, 0.02
_SAMPLES_TO_INSPECT = 512


class _PSNR(keras.metrics.Mean):
    """Decibels of the mean squared error, as Stein's estimate can be negative for one image."""

    def result(self) -> Tensor:
        return -10 * ops.log10(ops.maximum(super().result(), 1e-12))


def _noise_of(noisy: Array, sigma: Array | None) -> float:
    """One σ for a batch: the mean of those given, or else an estimate."""
    # Stein's estimate takes the noise of each channel to be independent.
    grey = ~np.ptp(noisy, axis=3).any((1, 2)) & (np.ptp(noisy, axis=(1, 2, 3)) > 0)
    if noisy.shape[3] > 1 and grey.any():
        raise ValueError("`x` holds grey images stored as colour. Load them with `grey=True`.")
    given = float(sigma.mean()) if sigma is not None and sigma.size else 0.0
    tiny = min(noisy.shape[1:3]) < _windows.SIDE
    noise = _estimation.estimate_noise([np.hstack(list(noisy))] if tiny else noisy)
    deviations = np.median(noise.deviations, 1)
    # Much fainter noise than the given one is the pictures' own, beneath noise that was added.
    if noise.correlation > 0.25 and deviations.max() > given / 2:
        fault = "is correlated"
    elif not given and np.divide(*np.quantile(noise.deviations + 1e-30, [0.8, 0.2])) > 1.8:
        fault = "varies with the brightness or the channel"
    elif given or deviations.any():
        return given or float(deviations.mean())
    else:
        raise ValueError("`x` shows no noise to learn from. Pass `clean=True`, or its σ.")
    raise ValueError(
        f"Learning from noisy pictures needs white noise of one level, but that of `x` {fault}: "
        f"{noise}. `pretrained_denoiser().denoise` removes such noise without training."
    )


def _rough_sigma(images: Tensor) -> Tensor:
    """Each image's σ from its second differences. Fine texture counts as noise."""
    images = images[:, 2:] - 2 * images[:, 1:-1] + images[:, :-2]
    images = images[:, :, 2:] - 2 * images[:, :, 1:-1] + images[:, :, :-2]
    count = ops.maximum(ops.sum(ops.ones_like(images[:1])), 1.0)
    return math.sqrt(math.pi / 2) / 6 * ops.sum(ops.abs(images), (1, 2, 3)) / count


@serializable
class Denoiser(SelfSupervisedModel):
    """An `UnrolledLISTA` that removes noise, with thresholds that follow its level.

    `compile(optimizer)` needs no loss. `fit(x)` takes batches of crops in [0, 1], adds fresh noise
    at every step and logs `psnr`. Use `denoise` and `inpaint` on single images of any size and
    type. The model itself maps `[images, sigma]`, with one σ for each image, to clean images;
    given images alone it makes a rough estimate of σ. It never computes in half precision.

    Args:
        units: The number of atoms.
        kernel_size: The side of an atom.
        steps: The number of steps, at least 2.
        strides: The distance between neighbouring codes.
        noise_range: The least and the greatest σ that training adds.
        clean: Whether the training images are clean. With `False`, `fit(noisy)` adds nothing, and
            minimises Stein's unbiased estimate of the error, which needs white noise. It estimates
            one σ for all images, unless `fit(noisy, sigma)` gives one for each.
        seed: For the initial atoms and the noise.
        data_format: Where batches have their channels.

    Examples:
        >>> model = Denoiser(16, 4, steps=2)
        >>> model.denoise(np.full((5, 7), 200, "uint8"), sigma=10)[0]
        array([200, 200, 200, 200, 200, 200, 200], dtype=uint8)
    """

    def __init__(
        self,
        units: int = 48,
        kernel_size: int = 6,
        *,
        steps: int = 14,
        strides: int = 2,
        noise_range: tuple[float, float] = (5 / 255, 55 / 255),
        clean: bool = True,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.units = _checks.integer("units", units)
        self.strides = _checks.integer("strides", strides)
        self.kernel_size = _checks.integer("kernel_size", kernel_size, self.strides)
        self.steps = _checks.integer("steps", steps, 2)
        if np.shape(noise_range) != (2,) or not 0 < noise_range[0] <= noise_range[1] <= 1:
            raise _checks.invalid("noise_range", noise_range, "a pair with 0 < low ≤ high ≤ 1")
        self.noise_range = (float(noise_range[0]), float(noise_range[1]))
        self.clean = bool(clean)
        self.seed = None if seed is None else _checks.integer("seed", seed, 0)
        self.data_format = _checks.choice(
            "data_format",
            data_format or keras.config.image_data_format(),
            ("channels_last", "channels_first"),
        )
        self._network = AdaptiveLISTA(
            units, kernel_size, steps, strides, seed, dtype=self.variable_dtype, name="network"
        )
        self._network.build((None, None, None, 1))
        self._network.trainable = self.trainable
        self._tuning = self._network.new_tuning(trainable=False, name="tuning")
        self._measured_sigma = self.add_weight(
            name="measured_sigma", shape=(), initializer="ones", trainable=False, autocast=False
        )
        self._noise_seeds = _backend.ReplicaSeedGenerator(seed)
        self._psnr = _PSNR(name="psnr")
        self._seen_shape: Shape = (None, None, 1)
        self.built = True

    @property
    def dictionary(self) -> Array:
        """The atoms that the result is built from, `(units, kernel_size, kernel_size, 1)`."""
        return _batches.to_numpy(self._network.dictionary)

    def denoise(
        self,
        image: ArrayLike,
        sigma: float | None = None,
        *,
        noise: NoiseModel | None = None,
        views: int = 2,
    ) -> Array:
        """Remove the noise from one image. With neither `sigma` nor `noise`, it is measured.

        Args:
            image: `(h, w)` or `(h, w, c)`, of integers or floats in any range. A `channels_first`
                model also takes `(c, h, w)`.
            sigma: The deviation of white Gaussian noise, in the image's units.
            noise: What `estimate_noise` found in pictures from the same device, in the same units.
            views: How many turned and mirrored copies to average over, from 1 to 8.

        Returns:
            An array of the same shape and type, between the image's least and greatest value.
        """
        first = self._has_channels_first(image)
        image = np.moveaxis(_batches.to_numpy(image), 0, 2) if first else image
        network = self._network.for_tiles(self._tuning)
        clean = _restoration.denoise(network, image, sigma, noise, views)
        return np.moveaxis(clean, 2, 0) if first else clean

    def inpaint(self, image: ArrayLike, mask: ArrayLike) -> Array:
        """Fill in scattered pixels, scratches and small holes. The other pixels stay as they are.

        Args:
            image: As in `denoise`. What it holds under the mask is ignored, and may be NaN.
            mask: True where a pixel is missing; `(h, w)`, or shaped like the image.
        """
        if first := self._has_channels_first(image):
            image, mask = (_batches.to_numpy(values) for values in (image, mask))
            image, mask = (np.moveaxis(a, 0, 2) if a.ndim == 3 else a for a in (image, mask))
        filled = _restoration.inpaint(self._network.for_tiles(self._tuning), image, mask)
        return np.moveaxis(filled, 2, 0) if first else filled

    def _has_channels_first(self, image: Any) -> bool:
        shape = np.shape(image)
        return self.data_format == "channels_first" and len(shape) == 3 and shape[0] <= shape[2]

    def _denoise_planes(self, planes: Tensor, sigma: Tensor, contrast: Tensor) -> Tensor:
        """`contrast` is the deviation of the whole image, which in [0, 1] seldom exceeds ⅓."""
        # Noise too faint to have been trained on gets a share of the correction for the faintest.
        level = ops.maximum(ops.maximum(sigma, 3 * contrast * self.noise_range[0]), 1e-18)
        detail = (planes - local_blur(planes, *_planes.BLUR)) / level
        # The error of a reconstruction grows with its input, so a hot pixel would ring.
        limit = 2 / self.noise_range[0]
        share = ops.cast(ops.abs(detail) < limit, detail.dtype) * (sigma / level)
        detail = ops.clip(detail, -limit, limit)
        return planes + (self._network.reconstruct(detail) - detail) * (sigma * share)

    def _to_last(self, images: Tensor) -> Tensor:
        if len(images.shape) != 4:
            raise ValueError(
                f"{self.name} expects a batch of images, with 4 axes; `denoise` takes one image. "
                f"Received: shape={tuple(images.shape)}"
            )
        images = ops.cast(images, self.variable_dtype)
        return ops.moveaxis(images, 1, 3) if self.data_format == "channels_first" else images

    def call(self, inputs: Any) -> Tensor:
        images, sigma = inputs if isinstance(inputs, list | tuple) else (inputs, None)
        images = self._to_last(images)
        _, height, width, channels = ops.shape(images)
        if all(isinstance(side, int) for side in (height, width)):
            self._seen_shape = (height, width, channels)
        sigma = _rough_sigma(images) if sigma is None else ops.cast(sigma, images.dtype)
        variance = ops.stop_gradient(ops.var(images, (1, 2, 3)))
        sigma, contrast = (
            ops.reshape(ops.stack([values] * channels, 1), (-1, 1, 1, 1))
            for values in (ops.reshape(sigma, (-1,)) * ops.ones_like(variance), ops.sqrt(variance))
        )
        # Most of a colour picture lies in the mean of its channels, but the noise stays spread.
        rotation = ops.convert_to_tensor(_windows.cosines(channels).T, images.dtype)
        planes = ops.moveaxis(project(images, rotation), 3, 1)
        planes = self._denoise_planes(ops.reshape(planes, (-1, height, width, 1)), sigma, contrast)
        planes = ops.moveaxis(ops.reshape(planes, (-1, channels, height, width)), 1, 3)
        images = project(planes, ops.transpose(rotation))
        return ops.moveaxis(images, 3, 1) if self.data_format == "channels_first" else images

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(keras.tree.flatten(inputs)[0].shape, self.variable_dtype)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras's `export`, by default for images alone, grey or like the last that it saw.

        Their size stays open where the format allows it.
        """
        if input_signature is None:
            *sides, channels = self._seen_shape
            if _backend.exports_open_sizes(format):
                sides = [None, None]
            elif None in sides:
                raise ValueError("This export needs a fixed size: call the model on a batch first.")
            first = self.data_format == "channels_first"
            shape = (None, channels, *sides) if first else (None, *sides, channels)
            input_signature = [keras.InputSpec(self.variable_dtype, shape)]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def fit(self, *args: Any, clean: bool | None = None, **kwargs: Any) -> Any:
        """Keras's `fit`. `clean`, if given, replaces the constructor's."""
        if clean is not None and bool(clean) != self.clean:
            self.clean = bool(clean)
            self.train_function = self.test_function = None
        return super().fit(*args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`. Noisy images without a σ get that of the last `fit`, if any."""
        if not self.clean and y is None and self._measured_sigma.numpy() == 1:
            x, _ = self._before_fit(x, None)
        return super().evaluate(x, y, *args, **kwargs)

    def _check_labels(self, y: Array) -> None:
        if self.clean:
            raise ValueError(
                "A Denoiser makes its own pairs from clean images: call `fit(images)` without `y`. "
                "For noisy images and their σ, pass `clean=False`."
            )
        if not y.ndim or y.size != len(y) or not (np.isfinite(y) & (y > 0)).all():
            raise _checks.invalid("y", y.ravel()[:5], "one positive σ for each image")

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        x, sample, sigma = _batches.sample(x, y, _SAMPLES_TO_INSPECT)
        sample = _batches.to_numpy(self._to_last(sample))
        if not np.isfinite(sample).all():
            raise ValueError("`x` must not hold NaN or infinity.")
        if self.clean and np.ptp(sample) > 4:
            raise ValueError(
                "`x` must hold images in [0, 1], the scale of `noise_range`. "
                f"Received: values from {sample.min():g} to {sample.max():g}"
            )
        if not self.clean:
            self._measured_sigma.assign(_noise_of(sample, sigma))
        elif np.ptp(sample) < self.noise_range[1] / 2:
            warnings.warn(
                f"`x` spans only {np.ptp(sample):.2g}, so noise of up to {self.noise_range[1]:.2g} "
                "will drown it. Stretch it to [0, 1], as with the loaders' `value_range`.",
                stacklevel=4,
            )
        return x, []

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        noise = _backend.standard_normal(ops.shape(x), self.variable_dtype, self._noise_seeds)
        ones = ops.ones_like(x[:, :1, :1, :1])
        if self.clean:
            sigma = keras.random.uniform(
                ops.shape(ones), *self.noise_range, self.variable_dtype, self._noise_seeds
            )
            return (x + sigma * noise, sigma), x, sample_weight
        if y is None:
            sigma = ones * self._measured_sigma
        else:
            sigma = ops.reshape(ops.cast(y, x.dtype), (-1, 1, 1, 1))
        # With a Gaussian probe on both sides, even a long step scores a slightly noisier image
        # without bias. For a short step, signs do so with less variance.
        probe, step = (noise, _TRAINING_PROBE) if training else (ops.sign(noise), _SCORING_PROBE)
        images = ops.concatenate([x + step * sigma * probe, x - step * sigma * probe])
        levels = ops.concatenate([sigma, sigma]) * math.hypot(1, step)
        return (images, levels), (x, sigma, probe / step), sample_weight

    def _errors(self, x: Any, y: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's mean squared error, or Stein's estimate of it, and its σ."""
        if not isinstance(x, list | tuple):
            # Keras first builds the loss and the metrics on a raw batch.
            ones = ops.ones_like(y_pred[:, 0, 0, 0])
            return ones, ones
        if self.clean:
            return ops.mean(ops.square(y_pred - y), (1, 2, 3)), ops.reshape(x[1], (-1,))
        (noisy, sigma, probe), (ahead, behind) = y, ops.split(y_pred, 2)
        sigma = ops.reshape(sigma, (-1,))
        divergence = ops.mean(probe * (ahead - behind), (1, 2, 3)) / (2 * sigma)
        change = ops.mean(ops.square(ahead - noisy) + ops.square(behind - noisy), (1, 2, 3)) / 2
        return change + sigma * sigma * (2 * divergence - 1), sigma

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        errors, sigma = self._errors(x, y, y_pred)
        return self._total_loss(errors / ops.power(sigma, _ERROR_GROWTH), sample_weight)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Config:
        self._psnr.update_state(self._errors(x, y, y_pred)[0], sample_weight)
        return self.get_metrics_result()

    def _compile_arguments(self, arguments: Config) -> Config:
        for name in ("metrics", "weighted_metrics"):
            if arguments.get(name):
                raise _checks.invalid(name, arguments[name], "left out: a Denoiser logs `psnr`")
        return super()._compile_arguments(arguments)

    def get_config(self) -> Config:
        names = [
            "units",
            "kernel_size",
            "steps",
            "strides",
            "noise_range",
            "clean",
            "seed",
            "data_format",
        ]
        base = keras.layers.Layer.get_config(self)
        return {**base, **{name: getattr(self, name) for name in names}}


def pretrained_denoiser(**kwargs: Any) -> Denoiser:
    """A `Denoiser` trained on photographs and tuned for real devices, from weights in the package.

    Args:
        **kwargs: Arguments of `Denoiser` that leave its size alone, such as `clean` and `seed`.
    """
    model = Denoiser(48, 6, steps=14, strides=2, **kwargs)
    with resources.as_file(resources.files(__package__) / "denoiser.weights.h5") as path:
        model.load_weights(path)
    return model
