"""Bringing the record of a checkpoint of format 1 or 2 up to date. No weights file changes.

Each function edits the record, and returns the old and the new run in forms that compare.
"""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_contrast._fingerprint import UNKNOWN, describe
from keras_contrast._fingerprint.second_format import upgraded
from keras_contrast._labels import UNLABELLED
from keras_contrast._types import Config
from keras_contrast.layers import LinearEncoder
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models import Recognizer
from keras_contrast.training._feeds import ArrayFeed, LabelledData
from keras_contrast.training._pretraining.pool import ImagePool
from keras_contrast.training._structure import Place

# Format 2 read this many images of a generator at most.
_GENERATED_IMAGES, _GENERATED_VALUES = 16_000, 2**26


def _gather_means(measured: Config) -> None:
    """Format 2 had an entry for the mean of each channel."""
    for key in [key for key in measured if "_mean_" in key]:
        measured.setdefault(key.rpartition("_")[0], []).append(measured.pop(key))


def _images(saved: Any, pool: ImagePool, source: Any) -> tuple[Any, Any]:
    """What format 2 kept of a pool, and the same of `pool`: the labels and a sample of images."""
    if pool.stream is not None:
        return upgraded(saved, current := pool.contents()), current
    most = pool.sample().length
    labelled = pool.order[pool.labels[pool.order] != UNLABELLED]
    images = pool.read(np.union1d(pool.order[:most], labelled[:most]))
    if isinstance(source, Iterator):
        size = next(iter(pool.read(np.arange(1)))).size
        if len(pool.labels) >= min(_GENERATED_IMAGES, _GENERATED_VALUES // size):
            return UNKNOWN, UNKNOWN
    return saved, describe([pool.labels, [describe(image) for image in images]])


def of_pretrain(
    record: Config, current: Config, pool: ImagePool, x: Any, learners: list[Place]
) -> tuple[Config, Config]:
    _gather_means(record.setdefault("measured", {}))
    phases = record["phases"]
    # The model is saved at the start and after each layer, so the last of these was learning.
    saves = phases.get("layers", {}).get("epochs", 0)
    begun = [place.layer for place in learners[:saves]]
    last = begun[-1] if 0 < saves <= len(learners) else None
    if isinstance(last, LinearEncoder) and not last.connection_table.all():
        # Its atoms were learning without the connection table, so it starts again.
        phase = f"pretraining_{sum(isinstance(layer, Encoder) for layer in begun)}"
        for entries in (phases, record["measured"]):
            for key in [key for key in entries if f"{key}_".startswith(f"{phase}_")]:
                del entries[key]
    old, new = _images(record["settings"].get("x"), pool, x)
    return {**upgraded(record["settings"], current), "x": old}, {**current, "x": new}


def _first_format(settings: Config, model: Recognizer, data: LabelledData) -> Config:
    """How a record of format 1 describes the run."""
    digest = hashlib.sha256(repr((data.shape, data.class_counts.tolist())).encode())
    if isinstance(data.feed, ArrayFeed):
        for part in (data.feed.x[:: max(1, len(data) // 256)], data.feed.y):
            digest.update(np.ascontiguousarray(part).data)
    layout = [[type(p).__name__ for p in getattr(s, "steps", list)()] for s in model.stages]
    given = [
        {key: value for key, value in dataclasses.asdict(each).items() if value is not None}
        for each in settings["pretraining"]
    ]
    return {
        **settings,
        "pretraining": [{"l1": 1.0, "discriminative_weight": 1.0, **each} for each in given],
        "data": digest.hexdigest(),
        "lambda_l1": [getattr(stage, "lambda_l1", 0) for stage in model.stages],
        "model": [model.count_params(), model.dropout.rate, *layout],
    }


def of_protocol(
    record: Config,
    current: Config,
    settings: Config,
    model: Recognizer,
    data: LabelledData,
    unlabelled: tuple[ImagePool, Any] | None,
) -> tuple[Config, Config]:
    saved, measured = record["settings"], record.setdefault("measured", {})
    _gather_means(measured)
    if "file" in record["phases"].get("supervised", {}):
        # Its weights file lacks the frozen stages at the bottom.
        measured["stores_features"] = True
    for number, stage in enumerate(model.stages, 1):
        if (phase := f"pretraining_{number}") not in record["phases"]:
            continue
        if isinstance(getattr(stage, "encoder", None), LinearEncoder):
            measured[f"{phase}_from_atoms"] = False
        if record["format"] == 1:
            # The weights on disk fit only the values that the phase began with.
            began = saved["pretraining"][number - 1]
            weights = {name: began[name] for name in ("l1", "discriminative_weight")}
            measured[f"{phase}_weights"] = {**weights, "classifier_multiplier": 1.0}
            measured[f"{phase}_mean"] = 0.0
    if record["format"] == 1:
        first = _first_format(settings, model, data)
        return saved, {key: first.get(key) for key in saved}
    old = upgraded(saved, current)
    if unlabelled and isinstance(saved.get("unlabelled"), list):
        # The entry began with the labelled images, which "data" covers.
        old["unlabelled"], new = _images(saved["unlabelled"][1], *unlabelled)
        return old, {**current, "unlabelled": new}
    return old, current
