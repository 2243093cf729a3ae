import sys
import types
from unittest import mock

import numpy as np
import pytest

from keras_contrast.data import MissingSplitError, load_images, load_labelled

tf = pytest.importorskip("tensorflow")
tfds = pytest.importorskip("tensorflow_datasets")

FEATURES = tfds.features.FeaturesDict(
    {
        "image": tfds.features.Image(),
        "label": tfds.features.ClassLabel(names=["cat", "dog"]),
        "image/file_name": tfds.features.Text(),
    }
)


def records(*pairs):
    """Each image's pixels hold its number, and its file name sorts by it."""
    return [
        (i, {"image": np.full((4, 6, 3), i, "uint8"), "label": y, "image/file_name": f"{i}.jpg"})
        for i, y in pairs
    ]


def numbers(images):
    return [round(image.max() * 255) for image in images]


@pytest.fixture(scope="module", autouse=True)
def prepared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("tfds")
        # TFDS_DATA_DIR is read into this constant once, on import.
        patch.setattr(tfds.core.constants, "DATA_DIR", str(folder))
        # Otherwise tensorflow-datasets may look for metadata online.
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        splits = {
            "train": records((4, 0), (1, 1), (2, 0), (6, 0)),
            "test": records((3, 0), (5, 1)),
            "withheld": records((7, -1)),
        }
        tfds.dataset_builders.store_as_tfds_dataset(
            "tiny_pets", "1.0.0", FEATURES, splits, data_dir=folder
        )
        tfds.dataset_builders.store_as_tfds_dataset(
            "array_pets", "1.0.0", FEATURES, splits, data_dir=folder, file_format="array_record"
        )
        yield folder


@pytest.mark.parametrize("name", ["tiny_pets", "array_pets"])
def test_all_splits_are_ordered_by_class_and_file_name(name):
    images, labels, names = load_labelled(name, split="all")
    assert (images.shape, names) == ((6, 4, 6, 3), ["cat", "dog"])
    assert (numbers(images), labels.tolist()) == ([2, 3, 4, 6, 1, 5], [0, 0, 0, 0, 1, 1])


def test_options():
    images, labels, _ = load_labelled("tiny_pets", limit=2, grey=True, size=2)
    assert (images.shape, labels.tolist(), numbers(images)[1]) == ((2, 2, 2, 1), [0, 1], 1)
    assert numbers(load_images("tiny_pets:1.0.0", split="withheld")) == [7]
    images, labels, _ = load_labelled(
        "tiny_pets", split="test", value_range=(0, 5), class_names=["dog", "cat"]
    )
    assert (numbers(images), labels.tolist()) == ([153, 255], [1, 0])


@pytest.mark.parametrize("name", ["tiny_pets", "array_pets"])
def test_slices(name):
    first, rest = (load_images(name, split=s) for s in ("train[:25%]", "training[1:] + test"))
    assert (len(first), sorted(numbers(first + rest))) == (1, [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("split", ["train[:1x]", "train[:0]", "train[:200%]"])
def test_bad_slice(split):
    with pytest.raises(ValueError, match=r"^`split` must choose records"):
        load_images("tiny_pets", split=split)


def test_prepared_folder(prepared):
    for folder in ("tiny_pets", "tiny_pets/1.0.0"):
        images, labels, names = load_labelled(prepared / folder, split="test")
        assert (numbers(images), labels.tolist(), names) == ([3, 5], [0, 1], ["cat", "dog"])
    with pytest.raises(ValueError, match=r"several prepared.*array_pets.*tiny_pets"):
        load_images(prepared)


X, Y = np.arange(3, dtype="uint8").reshape(3, 1, 1, 1) * np.full((5, 6, 1), 50, "uint8"), [1, 0, 1]
slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize(
    "create",
    [
        lambda: slices((X, Y)).shuffle(3),
        lambda: slices({"image": X, "label": Y, "id": Y}).batch(2),
        lambda: slices((np.float32(X[..., 0]), np.eye(2)[Y])).batch(1),
        lambda: {"train": slices((X, Y)), "test": slices((X[:1], Y[:1]))},
    ],
)
def test_tf_data(create):
    images, labels, names = load_labelled(create(), class_names=["cat", "dog"])
    assert (images.shape, names) == (X.shape, ["cat", "dog"])
    assert dict(zip(numbers(images), labels, strict=True)) == {0: 1, 50: 0, 100: 1}
    assert load_labelled(create()).class_names == ["0", "1"]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: slices(X), "records with 1 part"),
        (lambda: slices({"picture": X, "label": Y}), "`map`.*'picture'"),
        (lambda: slices((X, Y)).repeat(), "must end"),
        (lambda: slices((X, Y)).take(0), "empty"),
        (lambda: slices((X, [0, 1, -1])), "withheld"),
    ],
)
def test_bad_tf_data(create, message):
    with pytest.raises(ValueError, match=message):
        load_labelled(create())


@pytest.mark.parametrize("split", ["validation", "withheld"])
def test_missing_or_unlabelled_split(split):
    with pytest.raises(MissingSplitError, match=f"Received: split='{split}'"):
        load_labelled("tiny_pets", split=split)


@pytest.mark.parametrize("source", ["my_photoz", "data/photoz"])
def test_mistyped_path_is_not_a_download_problem(source):
    with pytest.raises(FileNotFoundError, match=f"^`source` must be an existing.*'{source}'$"):
        load_images(source)


@pytest.mark.parametrize("module", [None, types.ModuleType("broken")])
def test_mistyped_path_without_a_working_library(monkeypatch, module):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", module)
    with pytest.raises(FileNotFoundError, match=r"^`source` must be an existing.*'photoz'$"):
        load_images("photoz")


def unprepared(monkeypatch, features):
    builder = mock.Mock(info=mock.Mock(features=features, supervised_keys=None))
    builder.is_prepared.return_value = False
    builder.download_and_prepare.side_effect = RuntimeError("No route\nand many more lines")
    monkeypatch.setattr(tfds, "builder", lambda name: builder)


def test_failed_download_names_the_alternatives(monkeypatch):
    unprepared(monkeypatch, FEATURES)
    with pytest.raises(OSError, match=r"^Could not download.*\(No route\).*folder.*\.npz.*\.$"):
        load_labelled("remote_pets")


def test_text_is_refused_before_downloading(monkeypatch):
    unprepared(monkeypatch, tfds.features.FeaturesDict({"text": tfds.features.Text()}))
    with pytest.raises(ValueError, match="data set of images"):
        load_images("remote_poems")
