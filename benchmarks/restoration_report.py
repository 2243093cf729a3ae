"""The tables of the guides to unrolled sparse coding and to denoising."""

from statistics import mean

from recognition_report import Rows
from records import load, scores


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


def denoising() -> Rows:
    def decibels(name: str) -> str:
        return "".join(f"{mean(run['scores']['psnr']):.2f}" for run in load(f"denoising/{name}"))

    yield ["Method", *_TESTS.values(), "Seconds, 512×512"]
    seconds = scores("denoising/speed-ours")
    for method, title in _METHODS.items():
        time = f"{mean(seconds[method]):.1f}" if method in seconds else ""
        yield [title, *(decibels(f"{test}-{method}") for test in _TESTS), time]
