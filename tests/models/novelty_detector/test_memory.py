import itertools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import array

from keras_contrast.data import sample_textures, split_distinct
from keras_contrast.models import NoveltyDetector
from keras_contrast.models.novelty_detector import _contrast, _level
from keras_contrast.models.novelty_detector._map_scorer import MapScorer

pytestmark = pytest.mark.on("torch")


def parts(count, seed, exposures=(1, 1)):
    """A long plate with a lead on its left, in slightly other places and under noise."""
    random, images = np.random.default_rng(seed), np.full((count, 24, 64, 1), 0.3)
    for image, left in zip(images, random.integers(8, 11, count), strict=True):
        image[4:20, left : left + 4] = image[10:14, 30:50] = 0.6
    images = random.normal(images, 0.02) * random.uniform(*exposures, (count, 1, 1, 1))
    return images.astype("float32")


def detector(exposures=(1, 1)):
    model = NoveltyDetector(seed=0)
    model.adapt(parts(40, 0, exposures))
    model.calibrate(parts(19, 1, exposures))
    return model


def verdicts(model, images):
    return model.predict(images, verbose=0)["novel"]


@pytest.mark.eager
@pytest.mark.on("tensorflow")
def test_finds_a_missing_lead_without_training_and_keeps_the_aspect():
    model, images = detector(), parts(40, 2)
    images[20:, :, :20] = images[20:, :, -1:-21:-1].clip(0, 0.36)
    result = model.predict(images, verbose=0)
    assert model.size == (24, 64)
    assert result["novel"][20:].all()
    assert result["novel"][:20].mean() <= 0.15
    assert (result["map"][20:].max(1).argmax(1) < 20).all()


def test_what_the_good_images_never_showed_is_novel():
    (x,) = parts(1, 2)
    never = [x * 0 + 1, x * 0 + 0.01, x * 0 + x.mean(), x * 0, x / 20, x[:, ::-1]]
    assert verdicts(detector(), never).all()
    assert verdicts(detector((0.03, 1.5)), parts(20, 2) / 20).mean() <= 0.15


def test_one_blank_frame_among_the_good_images_does_not_excuse_others():
    model, blank = NoveltyDetector(seed=0), np.ones((1, 24, 64, 1))
    model.adapt(np.concatenate([parts(20, 0), blank]))
    model.calibrate(parts(19, 1))
    assert verdicts(model, blank).all()


def test_one_blank_frame_does_not_raise_the_threshold():
    model, blank = detector(), np.random.default_rng(0).normal(0.02, 1e-4, (1, 24, 64, 1))
    with pytest.warns(UserWarning, match=r"Images \[18\]"):
        model.calibrate(np.concatenate([parts(18, 1), blank]))
    assert verdicts(model, np.concatenate([blank, parts(3, 2)[:, :, ::-1]])).all()


def test_the_borders_of_a_surface_do_not_hide_its_defects():
    gravel = sample_textures(64, 50, split="train")
    good = gravel.images[gravel.labels == gravel.class_names.index("gravel")]
    model, stained = NoveltyDetector(seed=0), good[20:].copy()
    stained[:, 24:36, 24:36] /= 3
    model.adapt(good[:20])
    scores = array(model(np.concatenate([good[20:], stained]))["score"])
    assert np.mean(scores[30:] > scores[:30, None]) > 0.8


def test_many_pictures_of_a_part_that_moves_split_and_calibrate():
    places = np.random.default_rng(0).uniform(24, 40, (400, 1, 1, 1))
    x = (0.2 + np.exp(-np.square((np.arange(64)[:, None] - places) / 6))).repeat(16, 1) / 2
    unseen, seen = split_distinct(x, 1 / 6, fewest=19)
    model = NoveltyDetector(seed=0)
    model.adapt(x[seen])
    model.calibrate(x[unseen])
    assert len(seen) > 80
    assert verdicts(model, x).mean() < 0.2


@pytest.mark.parametrize("memory", [True, False])
def test_the_default_size_survives_saving_before_adapt(memory, tmp_path):
    model = NoveltyDetector(memory=memory)
    model.build((None, 8, 8, 1))
    model.save(tmp_path / "a.keras")
    assert keras.saving.load_model(tmp_path / "a.keras").size == (256, 256)


def test_floats_that_run_to_255_match_eight_bits():
    model, x = NoveltyDetector(seed=0), np.rint(255 * parts(12, 0))
    model.adapt(x[:10])
    assert model.value_range == (0, 255)
    assert_allclose(
        array(model(x[10:].astype("uint8"))["score"]), array(model(x[10:])["score"]), 1e-5
    )
    model.adapt(x[:10] / 255)
    assert model.value_range is None


def test_any_pixel_type_gives_the_same_score_and_another_scale_is_refused():
    model, x = detector(), np.rint(255 * parts(2, 2)).astype("uint8")
    expected = model.predict(x / 255, verbose=0)["score"]
    assert_allclose(
        model.predict(257 * x.astype("uint16"), verbose=0)["score"], expected, atol=1e-2
    )
    for pixels in (x, 257 * x.astype("uint16")):
        assert_allclose(array(model(pixels)["score"]), expected, atol=1e-2)
    with pytest.raises(ValueError, match=r"pixels in \[0, 1\]"):
        model.predict(x.astype("float32"))
    with pytest.raises(ValueError, match=r"pixels in \[0, 1\]"):
        model.predict(iter([x.astype("float32")]))


@pytest.mark.parametrize("most_covariances", [1600, 30])
def test_distances_are_mahalanobis_distances_in_each_place(most_covariances, monkeypatch):
    monkeypatch.setattr(_level, "_MOST_COVARIANCES", most_covariances)
    model, x = NoveltyDetector(seed=0), parts(12, 0)
    model.adapt(x)
    level, x = model._memory.levels[0], x / x.mean((1, 2, 3), keepdims=True)
    side = level.block
    assert side == (1 if most_covariances > 96 else 2)
    residuals = np.float64(array(level.projection(level.features(x))))
    residuals -= residuals.mean(0)
    blur = np.float64(array(level.blur(np.eye(96).reshape(96, *level.grid, 1))))
    deviations = np.sqrt(np.square(blur).sum(0))
    residuals *= deviations.min() / deviations
    shared = np.cov(residuals.reshape(-1, 32).T, bias=True)
    block = residuals[:, side : 2 * side, 3 * side : 4 * side]
    covariance = 0.8 * np.cov(block.reshape(-1, 32).T, bias=True) + 0.2 * shared
    covariance += (0.01 * shared.trace() / 32 + 1e-4) * np.eye(32)
    expected = np.sum(block @ np.linalg.inv(covariance) * block, 3)
    assert_allclose(array(level(x))[:, side : 2 * side, 3 * side : 4 * side, 0], expected, 2e-3)


def test_calibration_counts_neither_copies_nor_training_images():
    model, (x,) = detector(), parts(1, 2)
    copies = np.random.default_rng(0).normal(x, 0.002, (32, *x.shape))
    for images, count in (copies, 1), (np.concatenate([1.1 * parts(40, 0), parts(3, 2)]), 3):
        with pytest.raises(ValueError, match=f"Received: {count}, not counting look-alikes"):
            model.calibrate(images)


def test_calibration_does_not_count_what_only_the_scorer_saw():
    model = NoveltyDetector(reference="spots", seed=0)
    model.adapt(parts(8, 0))
    model.compile("adam")
    model.fit(parts(4, 1), verbose=0)
    model.adapt(parts(8, 2))
    with pytest.raises(ValueError, match="Received: 0"):
        model.calibrate(parts(4, 1), 0.5)


def test_a_split_keeps_look_alikes_on_one_side():
    x = parts(12, 0)
    drawn, others = split_distinct(np.concatenate([x, x / 2 + 1e-3]), 0.25)
    assert sorted([*drawn, *others[others < 12]]) == list(range(12))
    assert sorted(others[others >= 12] - 12) == sorted(others[others < 12])
    assert len(drawn) == 3


def test_a_stream_that_repeats_itself_is_read_once():
    model, threshold = detector(), detector().threshold
    model.calibrate(itertools.cycle(np.array_split(parts(19, 1), 3)))
    assert model.threshold == pytest.approx(threshold, abs=1e-3)


@pytest.mark.eager
@pytest.mark.on("tensorflow")
def test_fit_joins_both_parts_and_saves_them_with_a_threshold_that_was_set(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_contrast.models.novelty_detector._contrast.TILE", 24)
    model, unseen = NoveltyDetector(reference="spots", mirror=False, seed=0), parts(9, 1)
    model.compile("adam")
    model.fit((x for x in np.split(parts(8, 0), 2)), steps_per_epoch=2, verbose=0)
    model.calibrate(unseen, 0.1)
    scores = np.stack([array(score) for score, _ in model._opinions(keras.ops.array(unseen))])
    expected = ((scores - scores.mean(1, keepdims=True)) / scores.std(1, keepdims=True)).max(0)
    model.threshold = float(np.sort(expected)[4:6].mean())
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    fresh = NoveltyDetector(reference="spots", mirror=False)
    fresh.build(unseen.shape)
    fresh.compile("adam")
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(tmp_path / "a.weights.h5")
    for loaded in (fresh, keras.saving.load_model(tmp_path / "a.keras")):
        result = loaded.predict(unseen, verbose=0)
        assert_allclose(result["score"], expected, atol=0.02)
        assert result["novel"].sum() == 4


@pytest.mark.parametrize("size", [(533, 273), (150, 901)])
def test_the_scorer_meets_the_same_borders_in_a_tile_as_in_the_whole_image(size):
    flat, scorer = np.ones((1, *size, 1), "float32"), MapScorer(0)
    tile = _contrast.tile(keras.ops.convert_to_tensor(flat), keras.random.SeedGenerator(0))
    assert np.prod(tile.shape) < 0.8 * flat.size
    part, whole = array(scorer(tile)), array(scorer(flat))
    assert_allclose(part[0, [0, -1]][:, [0, -1]], whole[0, [0, -1]][:, [0, -1]], rtol=0.02)
