"""`keras-contrast predict`."""

import argparse
import collections
import csv
import heapq
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast._cli import inputs, model_files, reading
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array
from keras_contrast._writing import replacing

_TABLE, _SHEET = "results.csv", "heat_maps.png"
_BATCH, _MAPS = 8, 24
_FORMULA_STARTS = tuple("=+-@\t\r\n ")

Named = tuple[str, Array]


def _as_text(name: str, guard: str) -> str:
    """A spreadsheet would run a name such as `=cmd` as a formula, even in quotes."""
    return guard + name if name.startswith(_FORMULA_STARTS) else name


def _pictures(
    names: dict[Path, Path], value_range: Any, shape: tuple[int, int, int], skipped: Skipped
) -> Iterator[Named]:
    for file in names:
        with skipped.if_refused(file), checking_input(OSError):
            file.stat()
    with checking_input():
        files = [file for file in names if file not in skipped]
        images = kc.data.LazyImages(files, value_range=value_range)
    pages = collections.defaultdict(list)
    for row, file in enumerate(images.files):
        pages[file].append(row)
    for row, image in reading.readable(images, skipped):
        file = images.files[row]
        page = f"#{row - pages[file][0] + 1}" if len(pages[file]) > 1 else ""
        with skipped.if_refused(file):
            fitted = reading.with_channels(reading.resized(image, shape[:2]), shape[2])
            yield names[file].as_posix().encode(errors="backslashreplace").decode() + page, fitted
    if skipped >= names.keys():
        raise InputError("None of the pictures can be read.")


def _value_range(model: keras.Model) -> Any:
    """The values that a model takes for black and white, unless it goes by their type."""
    if isinstance(first := model.layers[0], keras.layers.Rescaling):
        return -first.offset / first.scale, (1 - first.offset) / first.scale
    return getattr(model, "value_range", None)


def _answers(model: keras.Model, pictures: Iterator[Named]) -> Iterator[tuple[str, Array, Any]]:
    while batch := list(itertools.islice(pictures, _BATCH)):
        x = reading.in_units(np.stack([image for _, image in batch]), _value_range(model))
        # A short last batch would compile again.
        outputs = model.predict_on_batch(np.resize(x, (_BATCH, *x.shape[1:])))
        for i, (name, image) in enumerate(batch):
            yield name, image, keras.tree.map_structure(lambda output, i=i: output[i], outputs)


def _write_table(path: Path, header: list[str], rows: Iterable[tuple[Any, ...]]) -> None:
    # The byte order mark tells spreadsheets the encoding.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(header)
        table.writerows((_as_text(name, "./"), *rest) for name, *rest in rows)


def _classify(model: keras.Model, pictures: Iterator[Named], table: Path) -> None:
    classes = [_as_text(name, "'") for name in model.layers[-1].class_names]
    rows = (
        (name, classes[chances.argmax()], round(float(chances.max()), 4))
        for name, _, chances in _answers(model, pictures)
    )
    _write_table(table, ["file", "class", "probability"], rows)


def _detect(model: kc.models.NoveltyDetector, pictures: Iterator[Named], table: Path) -> None:
    rows = []

    def scored() -> Iterator[tuple[str, Array, Any]]:
        for name, image, answer in _answers(model, pictures):
            rows.append((name, round(float(answer["score"]), 4), int(answer["novel"])))
            yield name, image, answer

    names, images, answers = zip(
        *heapq.nlargest(_MAPS, scored(), key=lambda each: each[2]["score"]), strict=True
    )
    _write_table(table, ["file", "score", "novel"], sorted(rows, key=lambda row: -row[1]))
    captions = [
        f"{name[-24:]}\n{answer['score']:.1f}, {'novel' if answer['novel'] else 'good'}"
        for name, answer in zip(names, answers, strict=True)
    ]
    maps, threshold = [answer["map"] for answer in answers], model.threshold or 0.0
    sheet = kc.plots.heat_maps(images, maps, (threshold - 4, threshold + 4), captions=captions)
    sheet.savefig(table.with_name(_SHEET))
    print(f"{sum(novel for *_, novel in rows)} of {len(rows)} pictures are novel.")


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    names, model = inputs.named_files(args), model_files.load(args.model)
    layers = getattr(model, "layers", [])
    sides = [layer.largest for layer in layers if isinstance(layer, kc.layers.BoundedResizing)]
    if isinstance(model, kc.models.NoveltyDetector) and model.threshold is not None:
        job, shape = _detect, (*model.size, model.channels)
        inputs.refuse_overwriting([args.output / _SHEET], names)
    elif sides and isinstance(layers[-1], kc.layers.ClassifierHead):
        job, shape = _classify, (sides[0], sides[0], model.input_shape[3])
    else:
        raise InputError(
            f"--model {args.model} must come from fit-classifier, or hold a calibrated detector."
        )
    inputs.refuse_overwriting([args.output / _TABLE], [*names, args.model])
    value_range = args.value_range or _value_range(model)
    args.output.mkdir(parents=True, exist_ok=True)
    with replacing(args.output / _TABLE) as table:
        job(model, _pictures(names, value_range, shape, skipped), table)
    print(f"Wrote {args.output / _TABLE}")
