"""The docs' tables of recognition results, for `report.py`."""

import itertools
import statistics
from collections.abc import Iterable, Iterator

from parts.paper_tables import TABLES
from parts.records import load, scores

Rows = Iterator[list[object]]
DATA = {1: "Caltech-101", 2: "CIFAR-10", 3: "Caltech-101"}
# The table, the row with the ingredient and the row without.
CLAIMS = [
    ("The label term helps", 2, 11, 8),
    ("The label term helps", 1, 9, 6),
    ("The state penalty helps", 2, 4, 2),
    ("The state penalty helps", 1, 2, 1),
    ("Convolutional pre-training helps", 2, 11, 9),
    ("Pre-training helps", 2, 11, 3),
    ("Pre-training helps", 1, 7, 4),
    ("Fine-tuning helps", 1, 10, 9),
    ("The pyramid helps", 1, 11, 10),
    ("Max pooling beats average", 2, 11, 10),
    ("LISTA against tanh: it matters little", 2, 3, 2),
    ("Normalisation helps", 3, 1, 2),
]


def _runs(table: int, row: int, seed: int | str = "*", changes: str = "") -> list[dict]:
    return load(f"recognition/{changes}table-{table}-row-{row}-seed-{seed}")


def _summary(runs: list[dict], key: str) -> str:
    values = [run["scores"][key] for run in runs if key in run["scores"]]
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else ""
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f} ({len(values)} runs)"


def _minutes(runs: list[dict]) -> str:
    return f"{runs[0]['cpu_seconds'] / 60:.0f}" if runs else ""


def _paper_table(table: int) -> Rows:
    validation = [] if table == 2 else ["Validation, seed 0"]
    yield ["Row", "Encoder", "Pooling", "Protocol", "Paper", "Ours", *validation, "Core-minutes"]
    for number, row in enumerate(TABLES[table], 1):
        runs = _runs(table, number)
        yield [
            number,
            row.encoder,
            row.pooling + ("" if row.normalize else ", no normalisation"),
            row.protocol,
            f"{row.paper:.1f}",
            _summary(runs, "test") or "not measured",
            *(_summary(runs[:1], "validation") for _ in validation),
            _minutes(runs),
        ]


def table_1() -> Rows:
    return _paper_table(1)


def table_2() -> Rows:
    return _paper_table(2)


def table_3() -> Rows:
    return _paper_table(3)


def shifted_colour() -> Rows:
    yield ["Chroma offset", "Epochs", "Row 3, R+R+"]
    for changes in ("", "chroma_offset-3.0-", "epochs-8-chroma_offset-3.0-"):
        runs = _runs(2, 3, changes=changes)
        settings = runs[0]["settings"]
        yield [f"{settings.get('chroma_offset', 0):g}", settings["epochs"], _summary(runs, "test")]


def classifiers() -> Rows:
    yield ["Classifier", "Row 11, D+D+", "Validation"]
    for name, changes in (("Ridge", ""), ("Logistic", "classifier-logistic-")):
        runs = _runs(1, 11, changes=changes)
        yield [name, _summary(runs, "test"), _summary(runs, "validation")]


def few_label_claims() -> Rows:
    yield ["Labels", "Start", "Frozen", "Fine-tuned", "Chosen rate"]
    for labels, start in itertools.product((1000, 5000), ("RR", "UU", "DD")):
        for run in load(f"recognition/few-{labels}-{start}"):
            accuracies = (f"{run['scores'][key]:.1f}" for key in ("frozen", "fine_tuned"))
            yield [f"{labels:,}", start, *accuracies, f"{run['scores']['rate']:g}"]


def smooth_classifier() -> Rows:
    yield ["Row", "Paper", "Ridge", "With `--cells 7`", "Its validation"]
    for number, row in enumerate(TABLES[3], 1):
        plain, smooth = (_runs(3, number, changes=changes) for changes in ("", "cells-7-"))
        tests = (_summary(runs, "test") for runs in (plain, smooth))
        yield [number, f"{row.paper:.1f}", *tests, _summary(smooth, "validation")]


def _seeds(name: str) -> list[dict]:
    return [run["scores"] for run in load(f"recognition/{name}-seed-*")]


def _validation(runs: list[dict]) -> str:
    return f"{statistics.mean(run['validation'] for run in runs):.1f}"


def _gain(runs: list[dict], controls: list[dict]) -> str:
    gains = [a["validation"] - b["validation"] for a, b in zip(runs, controls, strict=True)]
    return f"{statistics.mean(gains):+.1f} ± {statistics.stdev(gains):.1f}"


def _by_stage(runs: Iterable[list[float]], style: str) -> str:
    return "; ".join(format(statistics.mean(stage), style) for stage in zip(*runs, strict=True))


def few_label_effect() -> Rows:
    yield ["Labels", "`DD`, frozen", "Shuffled", "Effect"]
    true, shuffled = _seeds("few-true"), _seeds("few-shuffled")
    yield ["1,000", _validation(true), _validation(shuffled), _gain(true, shuffled)]


def state_penalty() -> Rows:
    yield ["Penalty", "λ_L1", "Accuracy", "Gain", "Mean size", "Zeros", "Faint", "Gain at 15,000"]
    places = {"after": 'After `floor="mean"`', "before": "Before `floor=1`"}
    for place, weight in itertools.product(places, ("0", "0.4", "4")):
        whole, third = (f"penalty-{images}-{place}" for images in (45_000, 15_000))
        gain, third_gain = (
            "" if weight == "0" else _gain(_seeds(f"{name}-{weight}"), _seeds(f"{name}-0"))
            for name in (whole, third)
        )
        runs = _seeds(f"{whole}-{weight}")
        states = (
            _by_stage(([stage[key] for stage in run["states"]] for run in runs), style)
            for key, style in (("size", ".2f"), ("zero", ".0%"), ("faint", ".0%"))
        )
        yield [places[place], weight, _validation(runs), gain, *states, third_gain]


def label_term() -> Rows:
    yield [
        "Pre-training",
        "Accuracy",
        "Shuffled",
        "Effect",
        "Shift of the codes",
        "Patches classified",
    ]
    yield ["`UU`", _validation(_seeds("labels-none-true")), *[""] * 4]
    for form, title in {
        "signed": "`DD`",
        "magnitude": "`DD` on magnitudes",
        "paper": "`DD`, the paper's start and ten times the steps",
    }.items():
        true, shuffled = (_seeds(f"labels-{form}-{labels}") for labels in ("true", "shuffled"))
        shifts = _by_stage((run["shifts"] for run in true), ".0%")
        hits = ([run["logs"][f"pretraining_{n}"]["accuracy"][-1] for n in (1, 2)] for run in true)
        accuracies = _validation(true), _validation(shuffled)
        yield [title, *accuracies, _gain(true, shuffled), shifts, _by_stage(hits, ".0%")]


def claims() -> Rows:
    yield ["Claim", "Data", "Rows", "Paper's gain", "Ours"]
    for claim, table, *numbers in CLAIMS:
        first, second = (TABLES[table][number - 1].paper for number in numbers)
        ours = [run["scores"]["test"] for number in numbers for run in _runs(table, number, 0)]
        yield [
            claim,
            DATA[table],
            "Table {}: {} − {}".format(table, *numbers),
            f"{first - second:+.1f}",
            f"{ours[0] - ours[1]:+.1f}" if len(ours) == 2 else "not measured",
        ]


def lambda_search() -> Rows:
    found = {
        1: scores("recognition/lambda-table-1-row-2"),
        2: scores("recognition/lambda-table-2-row-4"),
    }
    yield ["λ_L1", *(f"{value:g}" for value in found[1]["values"])]
    for table, search in found.items():
        yield [DATA[table], *(f"{value:.1f}" for value in search["validation"])]


def best() -> Rows:
    yield ["Data", "Paper's best", "Ours", "Core-minutes"]
    for name, title, paper in (("cifar10", "CIFAR-10", 77.6), ("caltech101", "Caltech-101", 70.6)):
        runs = load(f"recognition/best-{name}-seed-*")
        yield [title, str(paper), _summary(runs, "test"), _minutes(runs)]


def one_pass() -> Rows:
    yield ["Encoder", "Test accuracy"]
    for name in ("lista", "tanh"):
        yield [name, f"{scores(f'recognition/one-pass-{name}')['test']:.1f}%"]
