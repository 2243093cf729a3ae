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
    "ours": "`denoise(image, sigma)`",
    "ours_blind": "`denoise(image)`",
    "bm3d": "BM3D",
    "non_local_means": "Non-local means",
}
_DEVICES = {"cc15": "CC15, cameras", "fmd": "FMD, microscopes", "sidd": "SIDD, phones"}
# Each test's title, and the step between the images that it scores.
_WHITE = {
    "set12-25": ("Set12, σ = 25", 1),
    "bsd68-15": ("BSD68, 15", 4),
    "bsd68-25": ("BSD68, 25", 4),
    "bsd68-50": ("BSD68, 50", 4),
    "cbsd68-25": ("CBSD68, 25", 4),
}


def _decibels(name: str, every: int = 1) -> str:
    """The mean over every nth image, if those were scored."""
    for run in load(f"denoising/{name}"):
        step, rest = divmod(every, run["settings"].get("every", 1))
        if not rest:
            return f"{mean(run['scores']['psnr'][::step]):.2f}"
    return ""


def denoising_real() -> Rows:
    runs = [scores(f"denoising/{name}-ours_blind") for name in _DEVICES]
    yield ["", *_DEVICES.values(), "Every 13th of SIDD"]
    runs.append({key: values[::13] for key, values in runs[-1].items()})
    yield ["Pictures", *(len(run["psnr"]) for run in runs)]
    for key, title in (("noisy", "Noisy"), ("psnr", _METHODS["ours_blind"])):
        yield [title, *(f"{mean(run[key]):.2f}" for run in runs)]
    columns = [*((name, 1) for name in _DEVICES), ("sidd", 13)]
    yield ["Without the tuning", *(_decibels(f"{name}-ours_untuned", n) for name, n in columns)]


def denoising_rivals() -> Rows:
    yield ["Method", *_DEVICES.values()]
    for method in ("ours_blind", "bm3d", "non_local_means"):
        cells = []
        for name in _DEVICES:
            runs = [run["scores"]["psnr"] for run in load(f"denoising/{name}-crops-{method}*")]
            cells.append(f"{mean(map(max, zip(*runs, strict=True))):.2f}")
        yield [_METHODS[method], *cells]


def denoising_white() -> Rows:
    yield ["Method", *(title for title, _ in _WHITE.values())]
    yield ["`denoise(image, sigma)`, whole sets", *(_decibels(f"{test}-ours") for test in _WHITE)]
    for method, title in _METHODS.items():
        yield [title, *(_decibels(f"{test}-{method}", n) for test, (_, n) in _WHITE.items())]


def denoising_speed() -> Rows:
    seconds = scores("denoising/speed-ours")
    yield ["Method", "256×256", "512×512"]
    titles = _METHODS | {"ours_one_view": "`denoise(image, sigma, views=1)`"}
    titles["ours_blotchy"] = "`denoise(image)`, correlated noise"
    for method in ("ours_blind", "ours_blotchy", "ours_one_view", "bm3d", "non_local_means"):
        yield [titles[method], *(f"{median(seconds[f'{method}-{n}']):.2f}" for n in (256, 512))]
