"""The tables of the guide to classifying with few labels."""

from collections import ChainMap
from statistics import mean

from parts.records import load, scores
from reports.recognition import Rows

_TITLES = {
    "texture-kmeans": '`"texture"`',
    "texture-psd": '`"texture"`, PSD',
    "texture-contrastive": '`"texture"`, contrastive',
    "texture-random": '`"texture"`, random filters',
    "texture-kmeans+exemplars": '`"texture"` and `ExemplarSimilarity`',
    "large-psd": '`"large"`',
    "small-psd": '`"small"`',
    "small-kmeans": '`"small"`, k-means',
    "small-contrastive": '`"small"`, contrastive',
    "small-random": '`"small"`, random filters',
    "dinov2": "DINOv2-small",
    "dinov2+texture-kmeans": 'DINOv2-small joined to `"texture"`',
    "cnn": "Stock CNN from scratch",
    "colour": "Colour statistics",
    "hog": "HOG",
    "pixels": "Raw pixels",
}


def _cells(task: str, name: str, counts: tuple[int, ...], key: str = "accuracies") -> list[str]:
    found = load(f"few_labels/{task}-{name}") + load(f"few_labels/{task}-{name}-[0-9]*")
    draws = map(ChainMap(*(record["scores"][key] for record in found)).get, map(str, counts))
    return [f"{mean(each):.1f}" if each else "" for each in draws]


def _rows(tasks: tuple[str, ...], counts: tuple[int, ...]) -> Rows:
    for name, title in _TITLES.items():
        if any(cells := [cell for task in tasks for cell in _cells(task, name, counts)]):
            yield [title, *cells]


def _few_labels(task: str, counts: tuple[int, ...]) -> Rows:
    yield ["Labels a class", *counts]
    yield from _rows((task,), counts)


def few_labels_land() -> Rows:
    return _few_labels("land", (1, 5, 10, 30))


def few_labels_textures() -> Rows:
    yield ["Labels a class", "Cells, 10", "Cells, 30", "Surfaces, 10", "Surfaces, 30"]
    yield from _rows(("cells", "surfaces"), (10, 30))


def few_labels_choice() -> Rows:
    counts, chosen = (1, 5, 10, 30), "small-psd_or_texture-kmeans"
    yield ["Pictures", "Labels a class", *counts]
    for task, title in {"land": "EuroSAT", "objects": "CIFAR-10"}.items():
        if task == "objects":
            yield [title, '`"texture"`', *_cells(task, "texture-kmeans", counts)]
            yield [title, '`"small"`', *_cells(task, "small-psd", counts)]
        yield [title, "The choice", *_cells(task, chosen, counts)]
        yield [title, "The accuracy that it expects", *_cells(task, chosen, counts, "expected")]


def few_labels_speed() -> Rows:
    yield ["Network", "Pre-training, s", "Images a second", "As a plain model"]
    for size in ("texture", "small"):
        yield [f'`"{size}"`', *scores(f"few_labels/land-speed-{size}").values()]


def few_labels_cifar10() -> Rows:
    return _few_labels("cifar10", (10, 50, 100, 400, 5000))


def few_labels_caltech101() -> Rows:
    return _few_labels("caltech101", (5, 15, 30))
