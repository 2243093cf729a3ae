from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from keras_contrast.data import LazyImages, MissingSplitError, load_images, load_labelled

PIXELS = np.arange(4 * 5 * 6, dtype="uint8").reshape(4, 5, 6)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names, colour=0, size=(6, 4)):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L" if isinstance(colour, int) else "RGB", size, colour).save(name)


def test_folder_is_sorted_nested_and_skips_strays():
    for value, name in [(3, "d/é.PNG"), (1, "d/a.png"), (2, "d/b/c/x.tif"), (9, "d/.git/x.png")]:
        write(name, colour=value)
    for stray in (".DS_Store", "._a.png", "tmp", "notes.txt"):
        Path("d", stray).write_text("stray")
    Path("d/b/loop").symlink_to(Path("d").resolve())
    assert [round(image.max() * 255) for image in load_images("d")] == [1, 2, 3]
    assert len(load_images(Path("d/a.png"))) == 1


def test_grey_option():
    write("d/a.png", colour=51)
    assert load_images("d")[0].shape == (4, 6, 1)
    assert load_images("d", grey=False)[0].shape == (4, 6, 3)
    write("d/b.png", colour=(255, 0, 0))
    assert_allclose([image[0, 0] for image in load_images("d")], [[0.2] * 3, [1, 0, 0]])
    assert_allclose([image[0, 0] for image in load_images("d", grey=True)], [[0.2], [0.299]])


def test_size_covers_and_keeps_the_centre():
    np.savez("a.npz", x=np.pad(np.ones((1, 20, 40)), ((0, 0), (0, 0), (30, 30))))
    assert_allclose(load_images("a.npz", size=10, resize="crop")[0], np.ones((10, 10, 1)))
    assert_allclose(load_images("a.npz", size=(2, 10))[0].mean(), 0.4, atol=0.02)


def test_stretch_and_pad_keep_the_edges():
    np.savez(
        "a.npz", x=np.pad(np.full((1, 20, 48), 0.5), ((0, 0), (0, 0), (32, 0)), constant_values=1)
    )
    with pytest.raises(ValueError, match=r"20×80.*more than half.*`resize"):
        load_images("a.npz", size=8)
    stretched, padded = (load_images("a.npz", size=8, resize=r)[0] for r in ("stretch", "pad"))
    assert_allclose(stretched[:, [0, -1], 0], [[1, 0.5]] * 8, atol=0.01)
    assert_allclose(padded[:, [0, -1], 0], [[0, 0]] * 3 + [[1, 0.5]] * 2 + [[0, 0]] * 3, atol=0.01)


def test_class_folders():
    write("d/train/1.png", "d/car/old/1.png", "d/car/2.png")
    images, labels, names = load_labelled("d")
    assert (images.shape, labels.tolist(), names) == ((3, 4, 6, 1), [0, 0, 1], ["car", "train"])
    write("d/car/3.png", size=(9, 9))
    assert isinstance(load_labelled("d").images, list)
    assert load_labelled("d", size=5).images.shape == (4, 5, 5, 1)
    with pytest.raises(MissingSplitError, match=r"\['train', 'all'\].*Received: split='test'"):
        load_labelled("d", split="test")


def test_split_folders_share_class_ids():
    write("d/train/a/1.png", "d/train/b/1.png", "d/Val/b/1.png", "d/test/1.png")
    assert load_labelled("d", split="validation")[1:] == ([1], ["a", "b"])
    assert load_labelled("d", split="all").labels.tolist() == [0, 1, 1]
    assert [len(load_images("d", split=split)) for split in ("train", "test", "all")] == [2, 1, 4]
    with pytest.raises(MissingSplitError):
        load_labelled("d", split="test")


def test_empty_class_and_loose_image_warn():
    write("d/a/1.png", "d/c/1.png", "d/cover.png")
    Path("d/b").mkdir()
    with pytest.warns(UserWarning, match=r"\['b'\]|cover\.png") as caught:
        assert load_labelled("d").class_names == ["a", "c"]
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_limit_spreads_over_classes_and_decodes_only_its_sample():
    for i in range(20):
        write(f"d/a/{i}.png", colour=i)
    write("d/b/1.png", "d/b/2.png", "d/c/1.png", colour=99)
    images, labels, _ = load_labelled("d", limit=6)
    assert labels.tolist() == [0, 0, 0, 1, 1, 2]
    for i in set(range(20)) - {round(image.max() * 255) for image in images}:
        Path(f"d/a/{i}.png").write_text("damaged")
    assert_allclose(load_labelled("d", limit=6).images, images)


def test_lazy_images_are_decoded_only_when_read():
    write("d/a/1.png", "d/b/1.png", colour=51)
    Path("d/a/2.tif").write_bytes(b"II*\0damaged")
    images = LazyImages("d", labelled=True)
    assert [file.name for file in images.files] == ["1.png", "2.tif", "1.png"]
    assert (len(images), images.labels.tolist(), images.class_names) == (3, [0, 0, 1], ["a", "b"])
    assert_allclose(list(images.read([2, 0, 0])), np.full((3, 4, 6, 1), 0.2))
    with pytest.raises(OSError, match=r"2\.tif"):
        next(images.read([1]))


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("images", "labels"), ("images", "y"), ("X_train", "y_train")]
)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (PIXELS, [0, 2, 1, 2]),
        (PIXELS[..., None].astype("uint16") * 257, [[0], [2], [1], [2]]),
        (PIXELS / 255, np.eye(3)[[0, 2, 1, 2]]),
        (PIXELS.astype("float32"), [b"a", b"c", b"b", b"c"]),
        (PIXELS.astype("int64"), [-1.0, 1e9, 5.0, 1e9]),
    ],
)
def test_npz_layouts(keys, x, y):
    np.savez("a.npz", **dict(zip(keys, (x, y), strict=True)))
    images, labels, names = load_labelled("a.npz")
    assert (images.dtype, labels.tolist(), len(names)) == ("float32", [0, 2, 1, 2], 3)
    assert_allclose(images, PIXELS[..., None] / 255, atol=1e-6)


def test_npz_labels_in_bytes():
    np.savez("a.npz", x=PIXELS[:2], y=["猫".encode(), "café".encode()])
    assert load_labelled("a.npz").class_names == ["café", "猫"]


def test_npz_splits_share_range_and_classes():
    np.savez("a.npz", x_train=PIXELS * 1.0, y_train=range(4), x_test=PIXELS[1:2] * 1.0, y_test=[2])
    images, labels, names = load_labelled("a.npz", split="test")
    assert_allclose(images[..., 0], PIXELS[1:2] / 255, atol=1e-7)
    assert (labels.tolist(), names) == ([2], ["0", "1", "2", "3"])
    assert load_labelled("a.npz", split="all").labels.tolist() == [0, 1, 2, 3, 2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": PIXELS}, "named x_train, x or images"),
        ({"x_train": PIXELS, "y": range(4)}, "labels named y_train for x_train"),
        ({"x": PIXELS, "y": [b"\xe9"] * 4}, "`y` must be text in UTF-8"),
        ({"x": PIXELS, "y": [0, 1]}, "4 images in x but 2 labels in y"),
        ({"x": PIXELS, "y": [0, 1, 0.5, 1]}, r"y\[2\]=0.5"),
        ({"x": PIXELS, "y": np.ones((4, 2))}, r"one-hot.*y.shape=\(4, 2\)"),
        ({"x": np.zeros((4, 3, 8, 8))}, r"\[x\].*shape=\(4, 3, 8, 8\)"),
        ({"x": np.zeros((9, 9, 3))}, r"one colour image or 9 grey.*\(1, 9, 9, 3\)"),
        ({"x": PIXELS * np.nan, "y": range(4)}, "NaN"),
        ({"x": PIXELS.astype(object)}, "without pickles"),
    ],
)
def test_bad_npz(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_labelled("a.npz")


@pytest.mark.parametrize(
    ("load", "source", "options", "message"),
    [
        (load_images, "d", {"size": (1, 2, 3)}, r"Received: size=\(1, 2, 3\)"),
        (load_images, "d", {"limit": 0}, "Received: limit=0"),
        (load_images, "empty", {}, "no image files. Received: source='empty'"),
        (load_images, "text.npz", {}, "'text.npz' must be an .npz"),
        (load_images, PIXELS, {}, "a path or a name"),
        (load_images, "./typo", {}, "existing folder.*Received: source='./typo'"),
        (load_images, "cifar10/typo.npz", {}, "existing folder"),
        (load_images, "", {}, "existing folder"),
        (load_labelled, "d", {}, "two or more classes, but has none"),
        (load_labelled, "d/1.png", {}, "two or more classes"),
    ],
)
def test_mistakes_get_one_line(load, source, options, message):
    write("d/1.png")
    Path("empty").mkdir()
    Path("text.npz").write_text("text")
    with pytest.raises((ValueError, OSError), match=message) as caught:
        load(source, **options)
    assert "\n" not in str(caught.value)
