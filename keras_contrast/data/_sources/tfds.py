"""tensorflow-datasets names and prepared folders as sources."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.data._arguments import reason, some
from keras_contrast.data._decoding.images import ImageFile
from keras_contrast.data._decoding.scale import Scale
from keras_contrast.data._sources.classes import class_ids
from keras_contrast.data._sources.finding import IMAGE_SUFFIXES
from keras_contrast.data._sources.listing import Listing, MissingSplitError, choose_splits

_NAME = re.compile(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?")
_FILE_NAME_KEYS = ("image/file_name", "image/filename", "file_name")


def prepared_in(folder: Path) -> Path | None:
    """The folder, at any depth, into which tensorflow-datasets has prepared a data set."""
    found = sorted(file.parent for file in folder.rglob("dataset_info.json"))
    found = [each for each in found if (each / "features.json").exists()]
    if len(found) > 1:
        raise ValueError(
            f"{str(folder)!r} holds several prepared data sets. Pass one of "
            f"{some([str(each) for each in found])} as `source`."
        )
    return found[0] if found else None


def list_tfds(
    source: str | Path, split: str, labelled: bool, scale: Scale, class_names: list[str] | None
) -> Listing:
    """`source` is a name, or the path of a prepared folder."""
    builder, name = _builder(source), str(source)
    import tensorflow_datasets as tfds

    features = builder.info.features
    image_key = _feature_key(builder.info, tfds.features.Image, "image")
    label_key = _feature_key(builder.info, tfds.features.ClassLabel, "label")
    if not image_key or features[image_key].np_dtype == np.float32 or (labelled and not label_key):
        raise ValueError(
            f"`source` must be a data set of images{' with class labels' * labelled}. "
            f"Received: source={name!r}"
        )
    if not builder.is_prepared():
        try:
            builder.download_and_prepare()
        except Exception as error:  # Each data set's own code raises what it likes.
            raise OSError(
                f"Could not download and prepare {name!r} ({reason(error)}). "
                "Pass a folder of images or an .npz file instead."
            ) from error
    chosen, count = _resolve(split, builder.info.splits, name)

    def column(key: str) -> Iterator[Any]:
        """One feature of every record, always in the same order, with images still encoded."""
        skip = {image_key: tfds.decode.SkipDecoding()}
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:  # It has no `as_dataset`.
            yield from (record[key] for record in builder.as_data_source(chosen, decoders=skip))
            return
        decoders = tfds.decode.PartialDecoding({key: True}, skip if key == image_key else None)
        config = tfds.ReadConfig(try_autocache=False)
        records = builder.as_dataset(split=chosen, decoders=decoders, read_config=config)
        for batch in records.batch(256).as_numpy_iterator():
            yield from batch[key]

    labels = np.array(list(column(label_key)) if label_key else [0] * count, "int64")
    order = np.arange(count)
    # Caltech-101's own splits depend on the order of a directory; its file names do not.
    if file_key := next((key for key in _FILE_NAME_KEYS if key in features), None):
        order = np.lexsort((np.array(list(column(file_key))), labels))
    if labelled:
        order = order[labels[order] >= 0]  # Withheld labels are -1.
        if not len(order):
            raise MissingSplitError(f"This split of {name!r} has no labels. Received: {split=}")

    def read(rows: Array) -> Iterator[Array]:
        wanted = set(order[rows].tolist())
        encoded = {i: data for i, data in enumerate(column(image_key)) if i in wanted}
        for i in order[rows]:
            yield ImageFile(io.BytesIO(encoded[i]), f"{name}[{i}]").read(0, scale)

    if not labelled:
        return Listing(labels[order], [], read)
    # Some data sets, CIFAR-10 among them, learn their class names only while being prepared.
    names = list(builder.info.features[label_key].names)
    class_names = class_names or names
    return Listing(class_ids([names[i] for i in labels[order]], class_names), class_names, read)


def _resolve(split: str, splits: Any, name: str) -> tuple[str, int]:
    """An expression such as `train[:10%]+val` in the data set's own names, and its length."""
    parts = [part.strip().partition("[") for part in str(split).split("+")]
    chosen = "+".join(
        own + bracket + bounds
        for part, bracket, bounds in parts
        for own in choose_splits(part, [str(key) for key in splits], name)
    )
    try:
        if count := splits[chosen].num_examples:
            return chosen, count
        cause = "it is empty"
    except (ValueError, AssertionError) as error:
        cause = reason(error)
    raise ValueError(f"`split` must choose records of {name!r}: {cause}. Received: {split=}")


def _builder(name: str | Path) -> Any:
    if isinstance(name, Path):
        from tensorflow_datasets import builder_from_directory

        return builder_from_directory(name)
    missing = FileNotFoundError(
        "`source` must be an existing folder or file, or a tensorflow-datasets name. "
        f"Received: source={name!r}"
    )
    if not _NAME.fullmatch(name) or name.lower().endswith((".npz", *IMAGE_SUFFIXES)):
        raise missing
    try:
        # A broken installation imports all the same, but without its functions.
        from tensorflow_datasets import builder
    except ImportError as error:
        raise FileNotFoundError(
            "`source` must be an existing folder or file. A data set's name would need a working "
            "tensorflow-datasets, and beside TensorFlow 2.19 that needs "
            f"tensorflow-metadata==1.17.2. Received: source={name!r}"
        ) from error
    try:
        return builder(name)
    except (ValueError, AssertionError) as error:  # An unknown name, configuration or version.
        raise missing from error


def _feature_key(info: Any, kind: type, usual: str) -> str:
    """The name of the feature of this kind that the data set is about, or an empty string."""
    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    candidates = (*(info.supervised_keys or ()), usual, *features)
    return next(
        (key for key in candidates if isinstance(key, str) and isinstance(features.get(key), kind)),
        "",
    )
