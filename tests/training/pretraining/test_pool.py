"""Patches come from all the images, however those are given."""

import numpy as np
import pytest
from PIL import Image

from keras_contrast import _batches, layers
from keras_contrast.training._pretraining import pool as pools
from keras_contrast.training._pretraining.inputs import LayerInputs
from keras_contrast.training._pretraining.pool import ImagePool, JoinedPool
from keras_contrast.training._structure import Place

pytestmark = pytest.mark.on("torch")
COUNT = 5000
# Every pixel holds the number of its image.
NUMBERED = np.arange(COUNT, dtype="float32")[:, None, None, None] + np.zeros((6, 6, 1), "float32")
LABELS = np.where(np.arange(COUNT) % 2, np.arange(COUNT) % 7, -1)


class Reshuffled:
    def __iter__(self):
        for rows in np.split(np.random.default_rng().permutation(COUNT), 50):
            yield NUMBERED[rows], LABELS[rows]


def drawn(pool, count, labelled=False):
    inputs = LayerInputs(Place(layers.LinearEncoder(1, 3), []), pool, 0, 0)
    patches, labels = inputs.patches((3, 3), count, -1, labelled)
    return patches[:, 0, 0, 0], labels


@pytest.fixture(params=["array", "list", "stream", "joined"])
def pool(request, monkeypatch):
    monkeypatch.setattr(pools, "_HELD_IMAGES", 100)
    if request.param == "stream":
        return ImagePool.of(Reshuffled(), None, 0, with_labels=True)
    if request.param == "joined":
        return JoinedPool(*(ImagePool.of(x, None, 0) for x in (NUMBERED[:1000], NUMBERED[1000:])))
    return ImagePool.of(NUMBERED if request.param == "array" else list(NUMBERED), LABELS, 0)


def test_every_image_gives_its_share_of_the_patches(pool):
    assert set(np.bincount(drawn(pool, 12_000)[0].astype(int), minlength=COUNT)) == {2, 3}


def test_fewer_patches_come_from_as_many_images_all_over_the_data(pool):
    numbers = drawn(pool, 3000)[0]
    assert len(set(numbers)) == pool.spread(3000).length == 3000
    assert np.histogram(numbers, 5, (0, COUNT))[0].min() > 540


@pytest.mark.parametrize("pool", ["array", "stream"], indirect=True)
def test_labelled_patches_keep_their_labels(pool):
    numbers, labels = drawn(pool, COUNT // 2, labelled=True)
    assert sorted(numbers) == list(range(1, COUNT, 2))
    assert (labels == LABELS[numbers.astype(int)]).all()


def test_all_files_give_patches_although_few_are_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "_MEASURED_IMAGES", 5)
    for number in range(20):
        Image.fromarray(np.full((6, 6), number, "uint8")).save(tmp_path / f"{number}.png")
    assert len(set(drawn(ImagePool.of(tmp_path, None, 0), 20)[0])) == 20


def test_a_generator_is_sampled_to_its_end(monkeypatch):
    monkeypatch.setattr(pools, "_HELD_IMAGES", 500)
    pool = ImagePool.of(iter(np.split(NUMBERED, 50)), None, 0)
    assert np.histogram(drawn(pool, 500)[0], 5, (0, COUNT))[0].min() > 70


def test_only_a_stream_without_a_length_is_cut_short(monkeypatch):
    class Sized(Reshuffled):
        def __len__(self):
            return 50

    monkeypatch.setattr(_batches, "MOST_SAMPLES", 300)
    assert [len(ImagePool.of(x, None, 0).labels) for x in (Reshuffled(), Sized())] == [300, COUNT]
