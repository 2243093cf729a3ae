"""The model: its mathematics, its training and its export."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal
from support import XLA_MODES, array, assert_matches, normal, tensorflow_only

from keras_contrast import data
from keras_contrast.models import Denoiser

CROPS = data.extract_patches(data.sample_photographs()[:2], 16, 64, seed=0)
BLOTCHES = 0.3 * ndimage.gaussian_filter(normal(*CROPS.shape), 0.9, axes=(1, 2))


def tiny(**options):
    return Denoiser(**{"units": 6, "kernel_size": 4, "steps": 2, "seed": 0, **options})


def reference(noisy, sigma, stride, kernels, log_steps, thresholds, couplings, momenta):
    """One grey image through the formulas of the guide."""

    def blur(values):
        return ndimage.gaussian_filter(values, 4, mode="constant", radius=12)

    def analyze(bank, image):
        maps = np.dstack([signal.correlate(image, atom) for atom in np.moveaxis(bank, 2, 0)])
        return maps * grid[..., None]

    def synthesize(bank, z):
        return sum(signal.convolve(z[..., u], bank[..., u], "valid") for u in range(z.shape[2]))

    banks, grid = kernels[:, :, :, 0], np.zeros(np.add(noisy.shape, kernels.shape[1] - 1))
    grid[stride - 1 :: stride, stride - 1 :: stride] = 1
    mean = blur(noisy) / blur(np.ones_like(noisy))
    x, z = (noisy - mean) / sigma, np.zeros((*grid.shape, kernels.shape[-1]))
    for k, step in enumerate(np.exp(8 * log_steps)):
        u = (1 + 4 * momenta[k - 1]) * z + step * analyze(
            banks[2 * k + 1], x - synthesize(banks[2 * k], z)
        )
        threshold = step * abs(thresholds[k]) / (1 + abs(4 * abs(z) @ couplings[k - 1].T))
        z = np.sign(u) * np.maximum(abs(u) - threshold, 0)
    return mean + sigma * synthesize(banks[0], z)


class AtLevels(keras.layers.Layer):
    def __init__(self, model, sigma):
        super().__init__()
        self.model, self.sigma, self.built = model, sigma, True

    def call(self, x):
        return self.model([x, keras.ops.convert_to_tensor(self.sigma[: x.shape[0]])])


@pytest.mark.parametrize(
    ("side", "stride", "xla"),
    [
        pytest.param(4, 2, XLA_MODES[-1], marks=pytest.mark.on("tensorflow", "jax")),
        (3, 2, XLA_MODES[0]),
        (2, 1, XLA_MODES[0]),
    ],
)
@pytest.mark.on("torch")
def test_values_and_gradients(side, stride, xla):
    model, sigma = tiny(kernel_size=side, strides=stride), np.float32([0.3, 0.7])
    for seed, weight in enumerate(model.trainable_weights):
        weight.assign(array(weight) + 0.03 * normal(*weight.shape, seed=seed))

    def formula(x, *weights):
        pairs = zip(x[..., 0], sigma, strict=True)
        return np.stack([reference(*pair, stride, *weights) for pair in pairs])[..., None]

    assert_matches(AtLevels(model, sigma), normal(2, 7, 6, 1), formula, xla)


def test_images_of_a_batch_are_independent():
    model, x = tiny(), normal(3, 6, 5, 2)
    expected = array(model(x))
    x[1] = np.nan
    assert_allclose(array(model(x))[::2], expected[::2], atol=1e-6)


def test_can_be_frozen():
    assert not any(weight.trainable for weight in tiny(trainable=False).weights)


def test_channels_first():
    x = normal(2, 6, 5, 3)
    y = array(tiny(data_format="channels_first")(np.moveaxis(x, 3, 1)))
    assert_allclose(np.moveaxis(y, 1, 3), array(tiny()(x)), atol=1e-6)


def test_without_sigma_it_measures_the_noise():
    model, x = tiny(), 0.1 * normal(1, 96, 96, 1)
    assert_allclose(array(model(x)), array(model([x, np.float32([0.1])])), atol=0.01)


def true_psnr(model, clean, noisy):
    restored = array(model([noisy, np.full(len(noisy), 0.1, "float32")]))
    return -10 * np.log10(np.mean((restored - clean) ** 2))


@pytest.mark.eager
@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.on("torch")
def test_the_logged_psnr_is_the_true_one(clean):
    crops = np.tile(CROPS, (8, 1, 1, 1))
    noisy = crops + 0.1 * normal(*crops.shape)
    model = tiny(noise_range=(0.1, 0.1), clean=clean)
    model.compile("sgd")
    given = (crops,) if clean else (noisy, np.full(len(noisy), 0.1))
    logs = model.evaluate(*given, batch_size=len(crops), verbose=0, return_dict=True)
    assert logs["psnr"] == pytest.approx(true_psnr(model, crops, noisy), abs=0.25)


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.on("torch")
def test_training_lowers_the_true_error(clean):
    noisy = CROPS + 0.1 * normal(*CROPS.shape)
    model = tiny(noise_range=(0.1, 0.1))
    before = true_psnr(model, CROPS, noisy)
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(CROPS if clean else noisy, clean=clean, batch_size=16, epochs=15, verbose=0)
    assert true_psnr(model, CROPS, noisy) > before + 1
    assert Denoiser.from_config(model.get_config()).clean == clean


@pytest.mark.parametrize(
    ("message", "arguments", "clean"),
    [
        (r"in \[0, 1\]", (np.uint8(255 * CROPS),), True),
        ("NaN", (CROPS * np.nan,), True),
        ("without `y`", (CROPS, CROPS), True),
        ("one positive σ", (CROPS, np.zeros(64)), False),
        ("no noise", (0 * CROPS,), False),
        ("is correlated", (CROPS + BLOTCHES,), False),
        ("is correlated", (CROPS + BLOTCHES, np.full(64, 0.1)), False),
        ("varies with", (CROPS + 0.2 * CROPS * normal(*CROPS.shape),), False),
        ("4 axes", (CROPS[..., 0],), True),
    ],
)
@pytest.mark.on("torch")
def test_fit_refuses(message, arguments, clean):
    model = tiny(clean=clean)
    model.compile("adam")
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments, verbose=0)


@pytest.mark.parametrize(
    "culprit", [{"steps": 1}, {"kernel_size": 1}, {"noise_range": (5, 55)}, {"noise_range": 0.1}]
)
def test_errors_name_the_argument(culprit):
    with pytest.raises(ValueError, match=f"Received: {next(iter(culprit))}="):
        tiny(**culprit)


@tensorflow_only
@pytest.mark.slow
@pytest.mark.compiled
@pytest.mark.parametrize("format", ["tf_saved_model", "onnx"])
def test_exports_for_any_size(format, tmp_path):
    import onnxruntime
    import tensorflow as tf

    inputs, path = (
        [keras.Input((None, None, 3), name="x"), keras.Input((), name="s")],
        tmp_path / "m",
    )
    model = keras.Model(inputs, tiny()(inputs))
    model([normal(1, 4, 4, 3), np.ones(1)])
    model.export(str(path), format=format, verbose=False)
    loaded = (onnxruntime.InferenceSession if format == "onnx" else tf.saved_model.load)(str(path))
    if format == "tf_saved_model":
        tiny().export(str(tmp_path / "alone"), verbose=False)
        alone, x = tf.saved_model.load(tmp_path / "alone"), normal(1, 5, 8, 1)
        assert_allclose(alone.serve(x), tiny()(x), atol=1e-4)
    for x in (normal(2, 9, 14, 3), normal(1, 3, 2, 3)):
        s = np.full(len(x), 0.5, "float32")
        y = loaded.run(None, {"x": x, "s": s})[0] if format == "onnx" else loaded.serve([x, s])
        assert_allclose(y, array(model([x, s])), atol=1e-4)


@pytest.mark.eager
def test_noisy_images_are_scored_at_their_own_level():
    noisy, sigma = 0.5 + 0.1 * normal(8, 16, 16, 1), np.full(8, 0.1)
    model = Denoiser(16, 4, steps=2, clean=False)
    model.compile(keras.optimizers.SGD(0.0))
    assert 15 < model.evaluate(noisy, verbose=0, return_dict=True)["psnr"] < 35
    logs = model.fit(3 * noisy, 3 * sigma, validation_data=(3 * noisy,), verbose=0).history
    assert logs["val_psnr"] == pytest.approx(logs["psnr"], abs=1.5)
    with pytest.raises(ValueError, match="grey=True"):
        model.fit(noisy.repeat(3, 3))
