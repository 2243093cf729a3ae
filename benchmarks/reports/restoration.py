"""The tables of the guides to unrolled sparse coding and to denoising."""

from statistics import mean, median

from parts.records import load, scores
from reports.recognition import Rows


def unrolled_depths() -> Rows:
    yield ["Steps", *map(str, range(1, 11))]
    for form in ("dense", "convolutional"):
        for key, title in (("ista", "ISTA"), ("fista", "FISTA"), ("trained", "trained")):
            excesses = scores(f"unrolled/{form}")[key]
            yield [f"{form.capitalize()}, {title}", *(f"{100 * value:.3g}" for value in excesses)]


_METHODS = {
    "ours": "`denoise`",
    "ours_blind": "`denoise`, σ estimated",
    "ours_one_view": "`denoise`, `views=1`",
    "ours_eight_views": "`denoise`, `views=8`",
    "ours_by_channel": "`denoise` on R, G and B apart",
    "bm3d": "BM3D",
    "non_local_means": "Non-local means",
}
_TESTS = {
    "set12-25": "Set12, σ = 25",
    "bsd68-15": "BSD68, 15",
    "bsd68-25": "BSD68, 25",
    "bsd68-50": "BSD68, 50",
    "colour-25": "Colour, 25",
}


def _decibels(name: str, every: int = 1) -> str:
    """The mean over every nth image, if those were scored."""
    for run in load(f"denoising/{name}"):
        step, rest = divmod(every, run["settings"].get("every", 1))
        if not rest:
            return f"{mean(run['scores']['psnr'][::step]):.2f}"
    return ""


def denoising() -> Rows:
    yield ["Method", *_TESTS.values(), "Seconds, 512×512"]
    seconds = {k: v for run in load("denoising/speed-ours") for k, v in run["scores"].items()}
    for method, title in _METHODS.items():
        time = f"{median(seconds[method][1:]):.2f}" if method in seconds else ""
        yield [title, *(_decibels(f"{test}-{method}") for test in _TESTS), time]


def denoising_sample() -> Rows:
    yield ["Method", "σ = 15", "σ = 25", "σ = 50"]
    for method in ("ours", "bm3d", "non_local_means"):
        yield [_METHODS[method], *(_decibels(f"bsd68-{s}-{method}", 4) for s in (15, 25, 50))]


def denoiser_training() -> Rows:
    yield ["Trained on", "Set12, σ = 25", "Core-minutes"]
    for name, title in (("clean", "Clean pictures"), ("noisy", "One noisy copy of each")):
        minutes = scores(f"denoising/example-{name}")["training_cpu_seconds"] / 60
        yield [title, _decibels(f"example-{name}"), f"{minutes:.1f}"]
