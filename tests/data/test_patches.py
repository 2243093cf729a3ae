import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from keras_contrast.data import _streaming, extract_patches, stream_patches


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.tuples(st.integers(3, 9), st.integers(3, 9)), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 4),
)
def test_each_patch_is_a_window_of_its_image(shapes, size, c):
    images = [1000.0 * i + np.arange(h * w * c).reshape(h, w, c) for i, (h, w) in enumerate(shapes)]
    patches, indices = extract_patches(images, size, 20, 0, return_indices=True)
    assert (patches.shape, patches.dtype) == ((20, size, size, c), "float32")
    for patch, i in zip(patches, indices, strict=True):
        row, column, _ = np.argwhere(images[i] == patch[0, 0, 0])[0]
        assert_array_equal(patch, images[i][row : row + size, column : column + size])


def test_positions_are_uniform_shuffled_and_seeded():
    images = [np.zeros((2, 2)), np.array([[1, 2, 3, 9]] * 2)]
    corners = extract_patches(images, 2, 8000, 0)[:, 0, 0, 0].astype(int)
    for half in np.split(corners, 2):
        assert_allclose(np.bincount(half) / 4000, [0.25] * 4, atol=0.03)
    assert_array_equal(extract_patches(images, 2, 50, 1), extract_patches(images, 2, 50, 1))


def test_arrays_integers_and_mixed_channels():
    stack = np.arange(5, dtype="uint8")[:, None, None] * np.ones((5, 6, 6), "uint8")
    patches, indices = extract_patches(stack, 4, 70_000, 0, return_indices=True)
    assert_allclose(patches[:, 3, 3, 0] * 255, indices, atol=1e-5)
    assert extract_patches(np.ones((6, 6, 3)), 2, 5).shape == (5, 2, 2, 3)
    assert extract_patches([np.ones((6, 6)), np.ones((6, 6, 3))], 2, 9).sum() == 9 * 12


def test_small_images_are_skipped():
    with pytest.warns(UserWarning, match="Skipped 1 of 2 images"):
        _, indices = extract_patches([np.ones((2, 9)), np.ones((4, 4))], 4, 9, return_indices=True)
    assert (indices == 1).all()


@pytest.mark.parametrize(
    ("images", "size", "count", "message"),
    [
        ([np.ones((4, 9))], 5, 1, "at most 4.*Received: size=5"),
        ([np.ones((4, 9))], 2, 1e3, "Received: count=1000.0"),
        ([], 2, 1, "at least one image"),
        ([np.ones(4)], 2, 1, r"of shape \(4,\)"),
        ([np.ones((4, 4, 2)), np.ones((4, 4, 3))], 2, 1, r"channels=\[2, 3\]"),
    ],
)
def test_bad_patch_arguments(images, size, count, message):
    with pytest.raises(ValueError, match=message):
        extract_patches(images, size, count)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(_streaming, "_POOL_PATCHES", 256)
    for value in range(100):
        Image.new("L", (8, 8), value).save(tmp_path / f"{value}.png")
    return tmp_path


def test_stream_is_lazy_mixed_and_reaches_every_file(folder, monkeypatch):
    reads = []
    stream = stream_patches(folder, 4, 50, seed=0)
    read = Image.open
    monkeypatch.setattr(Image, "open", lambda file: reads.append(file) or read(file))
    first = next(stream)
    assert (first.shape, len(reads)) == ((50, 4, 4, 1), 64)
    assert len(np.unique(first)) > 30
    assert len(np.unique(list(itertools.islice(stream, 30)))) == 100


def test_stream_is_seeded_and_ends(folder):
    a, b = (list(stream_patches(folder, 4, 5, grey=False, batches=3, seed=1)) for _ in range(2))
    assert np.shape(a) == (3, 5, 4, 4, 3)
    assert_array_equal(a, b)


def test_stream_skips_small_images(folder):
    Image.new("L", (30, 30), 255).save(folder / "large.png")
    with pytest.warns(UserWarning, match="smaller than the 9×9 patch") as caught:
        assert next(stream_patches(folder, 9, 5)).min() == 1
    assert len(caught) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"size": 9},
        {"batch_size": 0},
        {"batches": -1},
        {"grey": None},
        {"seed": -1},
        {"source": "?"},
    ],
)
def test_stream_refuses_at_the_call(folder, wrong):
    [(name, _)] = wrong.items()
    with pytest.raises((ValueError, OSError), match=f"Received: {name}="):
        stream_patches(**{"source": folder, "size": 4, "batch_size": 2, **wrong})
