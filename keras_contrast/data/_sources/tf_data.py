"""`tf.data` data sets as sources. They are read whole, as a second pass may have another order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_contrast._labels import flat_labels
from keras_contrast._types import Array
from keras_contrast.data._arguments import some
from keras_contrast.data._decoding.scale import Scale
from keras_contrast.data._sources.arrays import (
    MOST_CHANNELS,
    checked_stack,
    classes_of,
    list_stacks,
)
from keras_contrast.data._sources.listing import Listing, choose_splits

_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


def is_dataset(source: Any) -> bool:
    """A `tf.data.Dataset`, or the dictionary of them that `tfds.load` gives without a split."""
    parts = list(source.values()) if isinstance(source, Mapping) else [source]
    return bool(parts) and all(hasattr(part, "element_spec") for part in parts)


def list_dataset(
    source: Any, split: str, labelled: bool, scale: Scale, class_names: list[str] | None
) -> Listing:
    splits = source if isinstance(source, Mapping) else {"train": source}
    stacks, columns = [], []
    for name in choose_splits(split, splits, "a tf.data.Dataset"):
        if splits[name].cardinality() == _ENDLESS:
            raise ValueError("`source` must end. Received: a data set that repeats for ever")
        for record in splits[name].as_numpy_iterator():
            x, y = _image_and_label(record, labelled)
            if x.ndim == 2 or (x.ndim == 3 and x.shape[-1] <= MOST_CHANNELS):
                x, y = x[None], y[None]
            stacks.append(checked_stack(x, "source"))
            columns.append(y)
    if not stacks:
        raise ValueError("`source` must hold at least one image. Received: an empty data set")
    scale.range_of(stacks[0], stacks)
    if not labelled:
        return list_stacks(stacks, scale, [], None)
    labels = flat_labels(np.concatenate(columns), "labels")
    names = [str(label) for label in labels.tolist()]
    # Keras's loader of folders leaves its classes on the data set.
    own = getattr(source, "class_names", None) or class_names
    if labels.dtype.kind == "i":
        if labels.min() < 0 or (own and labels.max() >= len(own)):
            raise ValueError(
                "The labels of a data set must count its classes from 0; filter out those that "
                f"are withheld. Received: labels from {labels.min()} to {labels.max()}"
            )
        names = [own[label] for label in labels] if own else names
    class_names = class_names or own or classes_of({"train": labels}, "source")
    return list_stacks(stacks, scale, names, class_names)


def _image_and_label(record: Any, labelled: bool) -> tuple[Array, Array]:
    if isinstance(record, Mapping):
        parts, kind = [record.get("image"), record.get("label")], f"the keys {some(list(record))}"
    else:
        parts = [*record, None] if isinstance(record, tuple) else [record, None]
        kind = f"{len(parts) - 1} part(s)"
    if any(part is None or isinstance(part, Mapping) for part in parts[: 1 + labelled]):
        raise ValueError(
            "The records of `source` must be (image, label) or have the keys 'image' and 'label'; "
            f"choose those with `map`. Received: records with {kind}"
        )
    return np.asarray(parts[0]), np.asarray(parts[1])
