import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import array, call, normal, tensorflow_only

from keras_contrast._ops.resizing import resize
from keras_contrast.models import NoveltyDetector
from keras_contrast.models.novelty_detector import _map_scorer


def fabric(count, side=32, channels=1, seed=0):
    random = np.random.default_rng(seed)
    wave = np.sin(np.arange(side) * 0.9 + random.uniform(0, 7, (count, 1, 1)))[..., None]
    return np.float32(0.5 + 0.05 * wave + random.normal(0, 0.01, (count, side, side, channels)))


@keras.saving.register_keras_serializable("tests")
def blot(images, seed):
    corner = np.pad(np.ones((4, 4, 1), "float32"), [(0, 12), (0, 12), (0, 0)])
    mask = ops.add(ops.zeros_like(images), corner)
    return images * (1 - mask), mask


def tiny(**options):
    scorer = keras.Sequential(
        [keras.layers.Conv2D(1, 4, 4, kernel_initializer=keras.initializers.HeNormal(0))]
    )
    model = NoveltyDetector(16, scorer=scorer, seed=0, **{"memory": False} | options)
    model.compile(keras.optimizers.SGD(0.0))
    return model


def trained(**options):
    model = tiny(**options)
    model.train_on_batch(fabric(2, 16, seed=9))
    return model


@pytest.mark.compiled
@pytest.mark.on("jax")
def test_finds_and_locates_a_defect_that_it_never_saw():
    model = NoveltyDetector(32, memory=False, seed=0)
    model.compile(keras.optimizers.Adam(2e-3))
    assert model.fit(fabric(1200), batch_size=8, verbose=0).history["error_rate"][0] < 0.4
    model.calibrate(fabric(64, seed=1))
    images = fabric(64, seed=2)
    images[32:, 2:7, 24:30] *= 0.5
    result = model.predict(images, verbose=0)
    assert result["novel"][32:].all()
    assert result["novel"][:32].mean() < 0.2
    rows, columns = np.unravel_index(result["map"][32:].reshape(32, -1).argmax(1), (32, 32))
    assert rows.max() < 13
    assert columns.min() > 18
    brighter = model.predict(np.round(300 * images), verbose=0)
    assert_allclose(brighter["score"], result["score"], atol=0.3)


@given(st.tuples(*[st.integers(1, 40)] * 4))
def test_resizing_is_pillows(sides):
    image = np.random.default_rng(0).random(sides[:2], "float32")
    expected = Image.fromarray(image).resize(sides[:1:-1], Image.Resampling.BILINEAR)
    assert_allclose(resize(image[None, ..., None], sides[2:])[0, ..., 0], expected, atol=1e-5)


@pytest.mark.eager
def test_a_list_of_mixed_sizes_gives_what_each_image_gives_alone():
    images = [fabric(1, 40, 3)[0, :h, :w] for h, w in [(40, 23), (9, 30), (16, 16)]]
    model = tiny()
    assert "val_error_rate" in model.fit(images, validation_data=images, verbose=0).history
    model.calibrate(fabric(3, 16, 3, seed=1), 0.5)
    result = model.predict(images, verbose=0)
    for index, image in enumerate(images):
        for name, values in model(image[None]).items():
            assert_allclose(result[name][index], array(values)[0], atol=1e-5)


@pytest.mark.eager
def test_the_loss_weighs_both_classes_alike():
    model, x = tiny(reference=blot), fabric(3, 16)
    model.compile("sgd", metrics=[keras.metrics.BinaryAccuracy(name="pixels")])
    model.build(x.shape)
    model.scorer.set_weights([np.zeros((4, 4, 1, 1)), np.array([0.3])])
    loss = (np.logaddexp(0, 0.3) + np.logaddexp(0, -0.3)) / 2
    expected = {"loss": loss, "error_rate": 0.5, "pixels": 15 / 16}
    assert model.evaluate(x, verbose=0, return_dict=True) == pytest.approx(expected, 1e-4)


@pytest.mark.eager
def test_the_score_is_a_soft_maximum_of_the_cells():
    model, x = tiny(mirror=False), fabric(3, 16)
    x[0, :4, :4] *= 40
    scores = array(model(x)["score"])
    cells = -np.float64(array(model.scorer(x / x.mean((1, 2, 3), keepdims=True))))
    assert_allclose(scores, 0.7 * np.log(np.exp(cells / 0.7).sum((1, 2, 3))), atol=1e-4)


@pytest.mark.parametrize("name", ["regions", "bands", "spots", "lines"])
def test_corruptions_are_seeded_and_change_what_their_masks_say(name):
    model, good = NoveltyDetector(64, reference=name), fabric(24, 64)
    images, masks = model.sample_reference(good, seed=1)
    change = np.abs(images - good / good.mean((1, 2, 3), keepdims=True))
    assert change[masks].mean() > 0.05 > 10 * change[~masks].mean()
    assert_array_equal(model.sample_reference(good, seed=1)[0], images)
    assert (model.sample_reference(good, seed=2)[1] != masks).any()


@pytest.mark.on("tensorflow", "jax", "torch")
def test_corruptions_are_fresh_at_every_step():
    model = tiny(reference="regions")
    assert len(set(model.fit(fabric(1).repeat(8, 0), epochs=3, verbose=0).history["loss"])) == 3


@pytest.mark.eager
@pytest.mark.parametrize(("count", "rate", "above"), [(19, 0.05, 0), (99, 0.05, 4), (9, 0.3, 2)])
def test_the_threshold_is_the_conformal_quantile(count, rate, above):
    model, good = trained(), fabric(count, 16)
    model.calibrate(iter(np.array_split(good, 2)), rate)
    scores = np.sort(array(model(good)["score"]))
    assert model.threshold == pytest.approx(scores[-1 - above], abs=1e-6)


@pytest.mark.eager
@pytest.mark.on("tensorflow", "jax", "torch")
def test_verdicts_need_a_calibration_of_the_current_weights(tmp_path):
    model, good = trained(reference=["spots", blot]), fabric(19, 16)
    model.calibrate(good)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.threshold == model.threshold
    assert loaded.predict(good, verbose=0)["novel"].dtype == bool
    loaded.train_on_batch(good)
    assert loaded.threshold is None
    with pytest.warns(UserWarning, match="calibrate"):
        assert np.isnan(loaded.predict(good, verbose=0)["novel"]).all()


@pytest.mark.eager
def test_a_threshold_is_kept_from_what_would_spoil_it(tmp_path):
    model, good = NoveltyDetector(16), fabric(19, 16)
    with pytest.raises(ValueError, match="no labels"):
        model.calibrate(iter([(good, np.zeros(19))]))
    model.adapt(fabric(4, 16, seed=1))
    model.calibrate(good)
    with pytest.raises(ValueError, match="compile"):
        model.fit(good)
    assert model.threshold is not None
    model.save_weights(tmp_path / "model.weights.h5")
    other = NoveltyDetector((32, 32))
    other.build(good.shape)
    with pytest.raises(ValueError, match=r"need size=\(16, 16\)"):
        other.load_weights(tmp_path / "model.weights.h5")


@pytest.mark.slow
@tensorflow_only
def test_onnx_takes_raw_images_of_any_size(tmp_path):
    import onnxruntime

    model = NoveltyDetector(16, seed=0)
    model.compile("sgd", run_eagerly=True)
    model.fit(fabric(4, seed=1), verbose=0)
    model.calibrate(fabric(9), 0.5)
    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session, x = onnxruntime.InferenceSession(tmp_path / "model.onnx"), fabric(6, 40)[:, :13]
    outputs = session.run(None, {session.get_inputs()[0].name: x})
    for ours, theirs in zip(keras.tree.flatten(model(x)), outputs, strict=True):
        assert_allclose(theirs, array(ours), atol=1e-4)


@pytest.mark.eager
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trained().calibrate(fabric(18)), "at least 19 images in `good`. Received: 18"),
        (lambda: tiny().calibrate(fabric(19)), "learned nothing"),
        (lambda: tiny().calibrate(fabric(3), 1), "false_alarm_rate=1"),
        (lambda: tiny().fit(fabric(2), np.arange(2)), "takes no labels"),
        (lambda: tiny().fit("pictures"), "load_images"),
        (lambda: tiny().fit([]), "at least one image"),
        (lambda: tiny().fit(fabric(2) * np.nan), r"finite.*x\[0\]"),
        (lambda: tiny().fit([fabric(1)[0], fabric(1, 9, 3)[0]]), r"x\[1\]\.shape"),
        (lambda: tiny().predict(fabric(1)[0]), "a batch of images"),
        (lambda: tiny().predict(fabric(1).transpose(0, 3, 1, 2)), r"\(n, h, w, c\)"),
        (lambda: tiny(reference="dents"), "reference='dents'"),
        (lambda: tiny(reference=lambda x, seed: x).sample_reference(fabric(2)), "images, mask"),
        (lambda: NoveltyDetector(scorer=keras.layers.Flatten())(fabric(1)), "scorer's output"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("mirror", [True, False])
def test_a_mirror_image_scores_alike_only_if_it_counts_as_good(mirror):
    model, x = NoveltyDetector(32, mirror=mirror, seed=0), np.abs(normal(2, 32, 32, 1))
    maps = [np.flip(array(call(model, np.flip(x, a).copy())["map"]), a) for a in ((), 1, 2)]
    assert [np.allclose(maps[0], other, atol=1e-4) for other in maps[1:]] == [mirror, mirror]


def test_a_cell_keeps_five_eighths_of_its_logit_and_shares_the_rest():
    speck = np.zeros((1, 4, 5, 1), "float32")
    speck[0, 1, 2] = 32
    shares = [[0, 1, 2, 1, 0], [0, 2, 20, 2, 0], [0, 1, 2, 1, 0], [0, 0, 0, 0, 0]]
    blended = _map_scorer._with_neighbours(ops.convert_to_tensor(speck + 3))
    assert_allclose(array(blended)[0, ..., 0] - 3, shares)
