"""The tables of the page on choosing a layer."""

from statistics import mean

from parts.records import load
from reports.recognition import Rows

_ACTIVATIONS = {
    "relu": "ReLU",
    "learned": "`LearnedNonlinearity((1, 0.3), (0, 0), (1.1, 1.1))`",
    "threshold-shifted": "`ThresholdPower(1, 1.01)`, after a shift of 1",
    "threshold": "`ThresholdPower(0.25, 1.01)`",
    "shrink-relu": "`SmoothShrink()`, ReLU",
    "shrink-abs": "`SmoothShrink()`, `AbsRectifier()`",
    "logistic": "`Rescaling(3, 3)`, `SymmetricLogistic(6)`, `Rescaling(4)`",
    "learned-paper": "`LearnedNonlinearity()`",
    "threshold-paper": "`ThresholdPower()`",
    "logistic-paper": "`SymmetricLogistic()`",
    "shrink": "`SmoothShrink()` alone",
}


def _cell(name: str, key: str = "plain") -> str:
    return "".join(f"{mean(record['scores'][key]):.1f}" for record in load(f"layers/{name}"))


def _table(corner: str, trial: str, rows: dict[str, str], columns: dict[str, str]) -> Rows:
    yield [corner, *columns.values()]
    for name, title in rows.items():
        yield [title, *(_cell(f"{trial}-{name}", key) for key in columns)]


def activations() -> Rows:
    yield ["Activation", "CIFAR-10", "The same, normalised", "EuroSAT", "Error against noise"]
    for name, title in _ACTIVATIONS.items():
        accuracies = (_cell(f"{trial}-{name}") for trial in ("raw", "contrast", "eurosat"))
        yield [title, *accuracies, _cell(f"noise-{name}", "error")]


def lighting() -> Rows:
    yield ["First layer, and activation", "As trained", "A quarter as bright", "Fading", "Noisy"]
    for name, title in {
        "raw-relu": "None, ReLU",
        "contrast-relu": "`LocalContrastNorm()`, ReLU",
        "contrast-shrink-abs": "`LocalContrastNorm()`, `SmoothShrink()` and `AbsRectifier()`",
    }.items():
        yield [title, *(_cell(name, key) for key in ("plain", "dim", "fading", "noisy"))]


def stacks() -> Rows:
    rows = {
        "conv": "`Conv2D`, and `BatchNormalization`",
        "lista-auto": "`LISTAEncoder`, and `LocalContrastNorm()`",
        "lista-mean": '`LISTAEncoder`, and `floor="mean"`',
        "tanh-auto": "`TanhEncoder`, and `LocalContrastNorm()`",
        "tanh-one": "`TanhEncoder`, and `floor=1`",
        "tanh-mean": '`TanhEncoder`, and `floor="mean"`',
    }
    return _table("Filters, and normalisation", "stack", rows, {"plain": "Accuracy"})


def few_label_filters() -> Rows:
    rows = {"conv": "`Conv2D` with ReLU", "lista": "`LISTAEncoder` with `AbsRectifier`"}
    return _table("Filters", "frozen", rows, {"labels_alone": "Trained", "plain": "Frozen"})


def poolings() -> Rows:
    rows = {
        "global": "`GlobalAveragePooling2D`",
        "resized": "`Resizing`, then `AveragePooling2D` and `Flatten`",
        "pyramid": "`PyramidAvgPool()`",
    }
    return _table("Pooling", "sizes", rows, {"plain": "32×32", "wide": "24×32", "tall": "32×24"})


def penalties() -> Rows:
    rows = {"none": "0", "state-0.3": "0.3", "state-1": "1"}
    return _table("λ_L1", "penalty", rows, {"plain": "Accuracy", "active": "Active states, %"})
