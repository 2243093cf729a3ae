"""Which files load, in which split, and as which class."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from keras_contrast import data


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(data._streaming, "_POOL_PATCHES", 4)


def write(*names):
    """Each image's pixels hold its place among `names`."""
    for value, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (6, 4), value).save(name)


def write_tree(tops, classes):
    write(*(f"d/{top}/{name}/1.png" for top in tops for name in classes))


def numbers(images):
    return [round(image.max() * 255) for image in images]


def labelled(*arguments, **options):
    _, labels, names = data.load_labelled(*arguments, **options)
    return labels.tolist(), names


@pytest.mark.parametrize(
    ("train", "held_out", "split"),
    [
        ("train", "eval", "eval"),
        ("training_set", "test_set", "test"),
        ("TrainData", "TestData", "TestData"),
        ("train2017", "val2017", "validation"),
    ],
)
def test_other_names_of_splits(train, held_out, split):
    write_tree([train, held_out], ["cat", "dog"])
    assert labelled("d") == labelled("d", split=split) == ([0, 1], ["cat", "dog"])
    assert numbers(data.load_images("d")) == [0, 1]
    assert numbers(data.load_images("d", split=split)) == [2, 3]
    assert numbers(data.load_images("d", split="all")) == [0, 1, 2, 3]


@pytest.mark.parametrize("tops", [["seg_test", "seg_train"], ["train", "unseen"]])
def test_splits_or_classes_is_the_users_choice(tops):
    write_tree(tops, ["cat", "dog"])
    with pytest.raises(ValueError, match=r"could be .*`source`.*`class_names`"):
        data.load_labelled("d")
    assert labelled("d", class_names=tops) == ([0, 0, 1, 1], tops)
    with pytest.raises(ValueError, match="look like splits"):
        data.load_images("d")
    assert len(data.load_images("d", split="all")) == len(list(Path("d").rglob("*.png")))


@pytest.mark.parametrize("other", ["unlabeled/1.png", "predict/unknown/1.png"])
def test_a_training_folder_beside_images_without_classes(other):
    write("d/train/cat/1.png", "d/train/dog/1.png", f"d/{other}")
    with pytest.raises(ValueError, match=r"train.*could be .*`source`"):
        data.load_labelled("d")
    assert len(data.load_images("d")) == 3


@pytest.mark.parametrize("known", [["cat", "dog", "fox"], ["cat", "dog"]])
def test_a_list_of_held_out_files_that_lacks_a_class(known):
    write_tree(["train"], known)
    write_tree(["test"], ["dog", "fox"])
    with pytest.raises(ValueError, match=r"cat.*`class_names`"):
        data.load_labelled(data.list_images("d", split="test"))


def test_an_empty_training_folder_is_no_class_that_a_list_could_lack():
    write_tree(["train", "test"], ["cat", "dog"])
    Path("d/train/bird").mkdir()
    assert data.load_labelled(data.list_images("d", split="test")).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    "files",
    [
        ["meta_train/cat/1.png", "meta_train/dog/1.png", "meta_test/fox/1.png"],
        ["DIV2K_train_HR/1.png", "DIV2K_valid_HR/2.png", "other/3.png"],
    ],
)
def test_folders_whose_names_differ_only_by_split(files):
    write(*(f"d/{file}" for file in files))
    with pytest.raises(ValueError, match=r"_train.*`source`.*`class_names`"):
        data.load_labelled("d")
    with pytest.raises(ValueError, match="look like splits"):
        data.load_images("d")
    assert len(data.load_images("d", split="all")) == len(list(Path("d").rglob("*.png")))


def test_splits_that_were_unpacked_into_folders_of_their_own_names():
    write_tree(["training_set/training_set", "test_set/test_set"], ["cat", "dog"])
    assert labelled("d") == labelled("d", split="test") == ([0, 1], ["cat", "dog"])


def test_classes_with_like_subfolders_still_load():
    write_tree(["car", "ship"], ["day", "night"])
    assert labelled("d")[1] == ["car", "ship"]


def test_classes_that_only_sound_like_splits():
    write("d/test_tube/1.png", "d/train_station/1.png", "e/test_images/1.png")
    assert labelled("d")[1] == ["test_tube", "train_station"]
    assert len(data.load_images("e")) == 1


def test_class_named_like_its_split():
    write_tree(["train"], ["car", "train"])
    assert labelled("d", class_names=["train", "car"])[0] == [1, 0]


@pytest.mark.parametrize("load", [data.load_images, data.load_labelled])
def test_splits_inside_classes(load):
    write_tree(["cat", "dog"], ["train", "test"])
    with pytest.raises(ValueError, match=r"\['cat/test', 'cat/train'\].*load together"):
        load("d")
    load("d", split="all")
    assert labelled("d", pattern="test/*") == ([0, 1], ["cat", "dog"])
    with pytest.raises(ValueError, match=r"\['test', 'train'\].*`class_names`"):
        data.load_labelled(data.list_images("d", split="all"))


def test_folder_beside_the_splits():
    write("d/train/1.png", "d/test/1.png", "d/extra/1.png")
    with pytest.warns(UserWarning, match=r"Skipped \['extra'\]"):
        assert numbers(data.load_images("d", split="all")) == [0, 1]
    assert numbers(data.load_images("d", split="extra")) == [2]


@pytest.mark.parametrize("name", ["Cat", "cats"])
def test_class_that_is_renamed_in_a_split(name):
    write_tree(["train"], ["cat", "dog"])
    write_tree(["test"], [name, "dog"])
    with pytest.raises(ValueError, match=rf"'test'.*\['{name}'\].*Rename.*`class_names`"):
        data.load_labelled("d")
    assert labelled("d", class_names=["cat", "dog"])[0] == [0, 1]


def test_classes_that_differ_in_case_stay_apart():
    np.savez("a.npz", x=np.zeros((2, 4, 4)), y=["a", "A"])
    assert labelled("a.npz") == ([1, 0], ["A", "a"])


def test_classes_without_training_images():
    write("d/train/b/1.png", "d/test/a/1.png", "d/test/b/1.png")
    assert labelled("d") == ([1], ["a", "b"])
    assert labelled("d", split="test", class_names=["b", "c", "a"])[0] == [2, 0]
    with pytest.raises(ValueError, match=r"lacks \['a'\]"):
        data.load_labelled("d", split="test", class_names=["b", "c"])


def test_withheld_npz_labels_shift_no_ids():
    x = np.zeros((3, 4, 4))
    np.savez("a.npz", x_train=x, y_train=[0, 1, 1], x_test=x, y_test=[0, 1, -1])
    with pytest.raises(ValueError, match=r"\['-1'\].*`class_names`"):
        data.load_labelled("a.npz")
    assert labelled("a.npz", class_names=range(2)) == ([0, 1, 1], ["0", "1"])


def test_numbered_classes():
    names = [str(i) for i in range(12)]
    write(*(f"d/{name}/1.png" for name in names))
    np.savez("a.npz", x=np.arange(12, dtype="uint8").reshape(12, 1, 1), y=names)
    for source in ("d", data.list_images("d"), "a.npz"):
        images, labels, class_names = data.load_labelled(source)
        assert (labels.tolist(), class_names) == (numbers(images), names)


@pytest.mark.parametrize(
    ("picture", "mask", "pattern"),
    [
        ("a.TIF", "a.png", "*.tif"),
        ("a.png", "a_mask.png", "!*_mask.png"),
        ("images/a.png", "masks/a.png", "images/*"),
        ("scans/a.png", "scan_masks/a.png", "!*_masks/*"),
        ("images/x/y/a.png", "masks/x/y/a.png", "!masks/**"),
    ],
)
def test_masks(picture, mask, pattern):
    write(f"d/{mask}", f"d/{picture}")
    with pytest.raises(ValueError, match=r"1 file.* masks .*`pattern`"):
        data.load_images("d")
    assert len(data.load_images("d", pattern="*")) == 2
    assert data.list_images("d", pattern=pattern) == [Path("d", picture)]
    assert numbers(data.load_images("d", pattern=pattern)) == [1]
    assert numbers(next(data.stream_patches("d", 4, 9, pattern=pattern))) == [1] * 9


def test_exclusion_that_misses_the_masks():
    write("d/images/cat/a.png", "d/masks/cat/a.png")
    with pytest.raises(ValueError, match="look like masks"):
        data.load_images("d", pattern="!masks/*")


def test_two_stars_span_any_folders_of_the_source():
    write("x/d/x/1.png", "x/d/x/a/2.png", "x/d/x/a/b/3.png", "x/d/y/4.png")
    for source in ("x/d", Path("x/d").absolute()):
        assert numbers(data.load_images(source, pattern="x/**/*.png")) == [0, 1, 2]
    assert numbers(data.load_images("x/d", pattern=f"{Path.cwd()}/x/d/y/*")) == [3]


def test_format_that_is_not_read():
    write("d/a/1.png", "d/b/1.png")
    Path("d/a/2.HEIC").write_text("picture")
    for load in (data.load_images, data.load_labelled, data.list_images):
        with pytest.warns(UserWarning, match=r"Skipped 1 image.*2\.HEIC"):
            load("d")
        load("d", pattern="*.png")


def test_lists_load_as_listed():
    write_tree(["train", "test"], ["dog", "cat"])
    files = data.list_images("d", split="all")
    assert numbers(data.load_images(files)) == numbers(data.load_images("d", split="all"))
    assert numbers(data.load_images([str(file) for file in files[::-1]])) == [2, 3, 0, 1]
    assert labelled(files) == ([0, 1, 0, 1], ["cat", "dog"])
    assert labelled(files[1:2], class_names=["cat", "dog"])[0] == [1]
    with pytest.raises(data.MissingSplitError):
        data.load_images(files, split="test")


def test_listed_files_in_nested_folders():
    write("d/car/1.png", "d/car/old/1.png", "d/ship/1.png")
    files = data.list_images("d")
    with pytest.raises(ValueError, match="`class_names`"):
        data.load_labelled(files)
    assert labelled(files, class_names=["car", "ship"])[0] == [0, 0, 1]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([], {}, "one or more files"),
        (["d/a/1.png", "d/2.png"], {}, "source='d/2.png' in a list"),
        (["d"], {}, "source='d' in a list"),
        ("d", {"pattern": "*.jpg"}, r"no.*pattern='\*.jpg'"),
        ("d/a/1.png", {"pattern": "*.jpg"}, "matches a file"),
        ("d", {"pattern": ""}, "must be a glob"),
        ("a.npz", {"pattern": "*"}, "None for an .npz"),
        ("d", {"resize": "fit"}, "Received: resize='fit'"),
        ("d", {"class_names": "ab"}, "distinct names"),
        ("d", {"class_names": ["a", "a"]}, "distinct names"),
    ],
)
def test_mistakes(source, options, message):
    write("d/a/1.png", "d/b/1.png")
    np.savez("a.npz", x=np.zeros((1, 4, 4)))
    with pytest.raises((ValueError, OSError), match=message):
        data.load_labelled(source, **options)
