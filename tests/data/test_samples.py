import numpy as np
import pytest

from keras_contrast.data import MissingSplitError, _samples, sample_photographs, sample_textures


@pytest.mark.parametrize(("grey", "channels"), [(True, 1), (False, 3)])
def test_photographs(grey, channels):
    images = sample_photographs(grey=grey)
    assert [(image.shape[2], image.dtype) for image in images] == [(channels, "float32")] * 6
    assert all(0 <= image.min() < image.max() <= 1 for image in images)


def test_textures_are_balanced_and_shuffled():
    images, labels, names = sample_textures(16, 20)
    assert (images.shape, names) == ((60, 16, 16, 1), ["brick", "grass", "gravel"])
    assert np.bincount(labels).tolist() == [20] * 3
    assert len(set(labels[:20])) == 3


def test_texture_splits_share_no_pixel_and_keep_their_labels(monkeypatch):
    ids = np.arange(512.0**2).reshape(512, 512, 1)
    offsets = {"brick.png": 0, "grass.png": 1e6, "gravel.png": 2e6}
    monkeypatch.setattr(_samples, "_bundled", lambda name: ids + offsets[name])
    splits = [sample_textures(64, 10, split=split) for split in ("train", "validation", "test")]
    pixels = np.concatenate([np.unique(split.images) for split in splits])
    assert len(np.unique(pixels)) == len(pixels)
    assert (splits[0].images[:, 0, 0, 0] // 1e6 == splits[0].labels).all()


def test_bad_texture_arguments():
    with pytest.raises(ValueError, match="Received: size=129"):
        sample_textures(129)
    with pytest.raises(MissingSplitError, match="Received: split='dev'"):
        sample_textures(split="dev")
