"""Rewrite the docs' tables from the records, between `<!-- table: NAME -->` and `<!-- end -->`."""

import re
import statistics
from pathlib import Path

from parts.records import load, scores
from reports import features, layers, recognition, restoration
from reports.recognition import Rows

ROOT = Path(__file__).parents[1]
NETWORKS = {"cifar10": "CIFAR-10", "caltech101": "Caltech-101"}
BACKENDS = {"tensorflow": "TensorFlow", "tensorflow-no-onednn": "Without oneDNN", "jax": "JAX"}
# J and error on the training set, from the captions of Figures 1 and 4.
PAPER = {
    "linear": ("", ""),
    "quadratic": ("", ""),
    "tanh": (0.282, 0.372),
    "logistic": (0.294, 0.457),
    "symmetric_logistic": (0.231, 0.223),
    "linear_threshold": (0.202, 0.223),
    "squared_threshold": (0.199, 0.220),
    "learned": (0.186, 0.203),
}


def networks() -> Rows:
    yield [
        "Network",
        "Backend",
        "Step",
        "Stock, ms",
        "Ours, ms",
        "Speed-up",
        "Default `compile()`",
        "In a `Sequential`",
        "Compiling, s",
    ]
    for backend, label in BACKENDS.items():
        for name, title in NETWORKS.items():
            if not load(f"speed/{name}-{backend}"):
                yield [title, label, "not measured", *[""] * 6]
                continue
            for step in ("training", "inference"):
                timings = scores(f"speed/{name}-{backend}")[step]
                seconds = {key: timing["seconds"] for key, timing in timings.items()}
                stock = min(value for key, value in seconds.items() if key.startswith("stock"))
                ratios = [
                    f"{stock / seconds[key]:.2f}×" if key in seconds else ""
                    for key in ("ours", "ours_default", "sequential")
                ]
                times = [f"{1000 * value:.0f}" for value in (stock, seconds["ours"])]
                yield [
                    title,
                    label,
                    step,
                    *times,
                    *ratios,
                    f"{timings['ours']['compile_seconds']:.1f}",
                ]


def networks_gpu() -> Rows:
    yield ["Network", "Step", "Stock, ms", "Ours, ms", "Speed-up"]
    for name, title in NETWORKS.items():
        for step in ("training", "inference"):
            timings = scores(f"speed/{name}-jax-gpu")[step]
            stock, ours = (1000 * timings[key]["seconds"] for key in ("stock_xla", "ours"))
            yield [title, step, f"{stock:.2f}", f"{ours:.2f}", f"{stock / ours:.2f}×"]


def peak() -> Rows:
    yield ["Network", "Machine's peak, GFLOP/s", "Stock Keras", "Ours"]
    for name, title in NETWORKS.items():
        record = scores(f"speed/{name}-tensorflow")
        shares = [
            record["direct_gflop"] / record["training"][key]["seconds"] / record["peak_gflops"]
            for key in ("stock_no_xla", "ours")
        ]
        yield [title, f"{record['peak_gflops']:.0f}", *(f"{share:.0%}" for share in shares)]


def solvers() -> Rows:
    yield ["Work", "Solver", "Seconds", "Against ours", "Objective"]
    works = scores("speed/patches") | scores("speed/image-valid") | scores("speed/image-full")
    for work, timings in (works | {"Dictionary": scores("speed/dictionary")}).items():
        for name, timing in sorted(timings.items(), key=lambda item: item[0] != "ours"):
            ratio = f"{timing['seconds'] / timings['ours']['seconds']:.2f}×"
            yield [
                work if name == "ours" else "",
                name.replace("spams", "SPAMS"),
                f"{timing['seconds']:.3g}",
                "" if name == "ours" else ratio,
                f"{timing['objective']:.7g}",
            ]


def solver_start() -> Rows:
    found = scores("speed/start")
    yield ["Measure", "Result"]
    for name in ("sparse_code", "omp"):
        yield [f"First call of `{name}` in a process, kernels cached", f"{found[name]:.2f} s"]
    yield ["Time for 100,000 patches over that for 10,000", f"{found['ten_times']:.1f}×"]


def solver_options() -> Rows:
    yield ["Option", "Peer", "Our objective", "Relative difference from the peer's"]
    for option, (peer, ours, theirs) in scores("speed/options").items():
        yield [option, peer, f"{ours:.7g}", f"{ours / theirs - 1:.0e}"]


def footprints() -> Rows:
    yield ["Work", "Seconds", "Peak memory of the process, GB"]
    for key, title in {
        "caltech101_1": "Caltech-101 training step, batch 16",
        "pixels_1": "Caltech-101 stages, training step on four 143×143 images",
        "pixels_10": "The same on 452×452, ten times the pixels",
    }.items():
        record = scores("speed/footprints")[key]
        yield [title, f"{record['seconds']:.2f}", f"{record['peak_gb']:.2f}"]


def kept_maps() -> Rows:
    yield ["Network", "Whole batch, CPU ms", "A few images at a time, CPU ms", "Ratio"]
    for name, title in NETWORKS.items():
        kept, again = map(scores(f"speed/{name}-kept-maps").get, ("kept", "recomputed"))
        yield [title, f"{1000 * kept:.0f}", f"{1000 * again:.0f}", f"{again / kept:.2f}×"]


def nonlinearities() -> Rows:
    yield [
        "Nonlinearity",
        "Training J",
        "Paper",
        "Training error",
        "Paper",
        "Validation J",
        "Validation error",
        "Gabor fit",
    ]
    sets, gabors = scores("contrastive/validation")["sets"], scores("contrastive/gabors")
    for name, paper in PAPER.items():
        best = min((r["scores"] for r in load(f"contrastive/train-{name}-?")), key=lambda s: s["J"])
        medians = [statistics.median(sets[name][key]) for key in ("J", "error")]
        yield [
            name.replace("_", " "),
            best["J"],
            paper[0],
            best["error"],
            paper[1],
            *medians,
            f"{gabors[name]:.2f}",
        ]
    for name in ("random", "FastICA"):
        yield [f"{name} filters", *[""] * 6, f"{gabors[name]:.2f}"]


def learned() -> Rows:
    yield ["Start: α, β, η", "End: α, β, η", "γ", "Steps", "J", "Error"]
    for record in load("contrastive/train-learned-?"):
        start, end = (
            " ".join("({:.2f}, {:.2f})".format(*part[key]) for key in ("alpha", "beta", "eta"))
            for part in (record["settings"], record["scores"])
        )
        result = record["scores"]
        yield [
            start,
            end,
            f"{result['offset']:.1f}",
            result["steps"],
            result["J"],
            f"{result['error']:.4f}",
        ]


def significance() -> Rows:
    yield ["Measure", "Learned less symmetric logistic, mean", "p"]
    record = scores("contrastive/validation")
    for key, p in record["p_values"].items():
        means = [statistics.mean(record["sets"][n][key]) for n in ("learned", "symmetric_logistic")]
        yield [key, f"{means[0] - means[1]:+.4f}", f"{p:.0e}"]


def depth() -> Rows:
    yield ["Scorer", "Fresh patches", "Unseen photographs", "Against `marginals`", "Training, s"]
    for count, title in ((1, "One layer"), (2, "`PooledScorer()`")):
        plain, held_out, marginals = (
            scores(f"contrastive/layers-{count}-{n}") for n in ("gaussian", "held-out", "marginals")
        )
        yield [
            title,
            plain["fresh"],
            held_out["unseen"],
            marginals["fresh"],
            f"{plain['fit_seconds']:.0f}",
        ]


def longer() -> Rows:
    yield ["Scorer", "Fresh patches"]
    yield ["`PooledScorer(hidden=128)`", scores("contrastive/deepest")["fresh"]]
    yield ["With signed units and a second hidden layer", scores("contrastive/signed")["fresh"]]


def race() -> Rows:
    record = scores("contrastive/race")
    yield ["Recipe", f"Epochs to an error of {record['goal']:.3f}", "Seconds", "Compiling, s"]
    for key, title in (("full_batch", "Full-batch Rprop, fixed noise"), ("default", "Default")):
        run = record[key]
        yield [title, run["epochs"], f"{run['seconds']:.1f}", f"{run['compile_seconds']:.1f}"]


def constant_rate() -> Rows:
    yield ["Data", "Error"]
    yield ["Fresh patches", scores("contrastive/constant-rate")["fresh"]]


def u0() -> Rows:
    record = scores("contrastive/u0")
    yield ["u0", *(f"{value:g}" for value in record["u0"])]
    yield ["Validation error", *record["error"]]


def reuse() -> Rows:
    yield ["Filters", "Test accuracy"]
    for name, title in (("random", "Random"), ("psd", "PSD"), ("contrastive", "Contrastive")):
        yield [title, f"{scores(f'contrastive/reuse-{name}')['test_accuracy']:.1%}"]


def encoder_steps() -> Rows:
    titles = {
        "ista": "ISTA, untrained",
        "codes": '`LISTAEncoder`, `encoder_loss="codes"`',
        "energy": '`LISTAEncoder`, `encoder_loss="energy"`',
        "unrolled": "`UnrolledLISTA`",
        "from-dictionary": "`LISTAEncoder.from_dictionary`, trained with the dictionary fixed",
    }
    yield ["Encoder", "1 step", "3 steps", "8 steps"]
    for name, title in titles.items():
        record = scores(f"encoder-steps/{name}")
        ratios = zip(record["objective"], record["optimum"], strict=True)
        yield [title, *(f"{objective / optimum:.2f}" for objective, optimum in ratios)]


def _novelty_rows(keys: tuple[str, ...], ways: dict[str, str]) -> Rows:
    sets = ("transistor", "kolektor", "tiles")
    yield ["", *map(str.capitalize, sets)]
    for way, title in ways.items():
        tests = [[r["scores"]["test"] for r in load(f"novelty/{name}-{way}*")] for name in sets]
        known = (
            [[run[key] for run in runs] for key in keys if runs and runs[0][key] is not None]
            for runs in tests
        )
        yield [title, *("; ".join(f"{statistics.mean(v):.3f}" for v in cell) for cell in known)]


def novelty() -> Rows:
    ways = {"adapt": "`adapt`", "eight": "`adapt`, from 8 images", "fit": "`fit`, 1,200 steps"}
    ways |= {"contrast": "`fit` with `memory=False`, 5,000 steps", "patchcore": "PatchCore"}
    return _novelty_rows(("images", "pixels"), ways)


def novelty_verdicts() -> Rows:
    ways = {"adapt": "`adapt`", "fit": "`fit`, 1,200 steps", "patchcore": "PatchCore"}
    return _novelty_rows(("false_alarms", "caught"), ways)


def novelty_scorers() -> Rows:
    yield ["Scorer", "Area, images", "Area, pixels"]
    for name, title in {
        "plain": "`Conv2D` and ReLU",
        "nonlinearity": "`Conv2D` and `LearnedNonlinearity`",
        "contrast": "`LocalContrastNorm`, `Conv2D` and ReLU",
        "encoder": "`LocalContrastNorm`, `LinearEncoder` and ReLU",
        "pretrained": "The same, started by `pretrain`",
        "energy": "`LocalContrastNorm`, and the codes and residual of `UnrolledLISTA`",
        "default": "The default scorer",
    }.items():
        areas = scores(f"novelty/scorer-{name}")["validation"]
        yield [title, *(f"{areas[key]:.2f}" for key in ("images", "pixels"))]


TABLES = globals() | vars(features) | vars(layers) | vars(recognition) | vars(restoration)


def markdown(match: re.Match[str]) -> str:
    head, *body = (
        [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in TABLES[match[1]]()
    )
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body)]
    return "\n".join([f"<!-- table: {match[1]} -->", "", *lines, "", "<!-- end -->"])


if __name__ == "__main__":
    for page in (ROOT / "docs").rglob("*.md"):
        text = page.read_text("utf-8")
        page.write_text(
            re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", markdown, text, flags=re.S), "utf-8"
        )
