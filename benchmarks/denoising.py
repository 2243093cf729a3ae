"""Score the denoiser beside BM3D and scikit-image, all on the same damaged images.

`data` holds the clean folders set12, bsd68 and cbsd68, and the folders cc15, fmd and sidd, each
with files of the same names in `noisy` and `clean`. Results are clipped to [0, 1] before scoring.
"""

import argparse
import functools
import hashlib
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from parts import records
from PIL import Image
from scipy import ndimage
from skimage import restoration

import keras_contrast as kc

Method = Callable[[np.ndarray, float], np.ndarray]
shipped = functools.cache(kc.models.pretrained_denoiser)


@functools.cache
def untuned() -> kc.models.Denoiser:
    """The control: the shipped network without its tuning for devices."""
    model = kc.models.Denoiser()
    model._network.set_weights(shipped()._network.get_weights())
    return model


def bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    import bm3d

    return (bm3d.bm3d if noisy.ndim == 2 else bm3d.bm3d_rgb)(noisy, sigma)


def non_local_means(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """With the settings of scikit-image's own example."""
    axis = None if noisy.ndim == 2 else 2
    return restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma, channel_axis=axis)


METHODS: dict[str, Method] = {
    "bm3d": bm3d,
    "non_local_means": non_local_means,
    "ours": lambda noisy, sigma: shipped().denoise(noisy, sigma),
    "ours_blind": lambda noisy, _: shipped().denoise(noisy),
    "ours_untuned": lambda noisy, _: untuned().denoise(noisy),
    "ours_one_view": lambda noisy, sigma: shipped().denoise(noisy, sigma, views=1),
}
# The rivals' σ on real noise, as multiples of its true deviation.
FACTORS = (1, 1.5, 2.2)
KINDS = ("clean", "noisy")
INPAINTERS = {
    "biharmonic": restoration.inpaint_biharmonic,
    "ours": lambda image, missing: shipped().inpaint(image, missing),
}


def read(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file)) / 255


def load(data: Path, name: str, every: int = 1) -> list[np.ndarray]:
    return list(map(read, sorted((data / name).iterdir())[::every]))


def with_noise(image: np.ndarray, level: int, index: int) -> np.ndarray:
    return image + np.random.default_rng([level, index]).normal(0, level / 255, image.shape)


def psnr(clean: np.ndarray, restored: np.ndarray) -> float:
    return round(-10 * np.log10(max(np.mean((restored.clip(0, 1) - clean) ** 2), 1e-10)), 4)


def denoised(
    method: Method, images: list[np.ndarray], level: int, every: int = 1
) -> records.Record:
    chosen = list(enumerate(images))[::every]
    return {"psnr": [psnr(x, method(with_noise(x, level, i), level / 255)) for i, x in chosen]}


def record(args: argparse.Namespace, name: str, run: Callable, **settings: object) -> None:
    if "ours" in name:
        weights = b"".join(weight.tobytes() for weight in shipped().get_weights())
        settings["weights"] = hashlib.sha256(weights).hexdigest()[:12]
    scores = records.recorded(args.results / "denoising" / name, settings, run)
    print(name, {key: round(float(np.mean(value)), 3) for key, value in scores.items()})


def quality(args: argparse.Namespace) -> None:
    images = load(args.data, args.set)
    for level in args.levels:
        for name in args.methods or ["bm3d", "non_local_means", "ours", "ours_blind"]:
            run = functools.partial(denoised, METHODS[name], images, level, args.every)
            record(args, f"{args.set}-{level}-{name}", run, every=args.every)


def inpainting(args: argparse.Namespace) -> None:
    def run(inpaint: Callable) -> records.Record:
        images, random = load(args.data, "set12")[:: args.every], np.random.default_rng(0)
        masks = [random.random(image.shape) < 0.5 for image in images]
        return {"psnr": [psnr(x, inpaint(x * ~m, m)) for x, m in zip(images, masks, strict=True)]}

    for name in args.methods or INPAINTERS:
        record(
            args, f"inpainting-{name}", functools.partial(run, INPAINTERS[name]), every=args.every
        )


def real(args: argparse.Namespace) -> None:
    """Real noise, with no argument but the image."""

    def run(name: str, method: str) -> records.Record:
        scores = []
        for file in sorted((args.data / name / "clean").iterdir())[:: args.every]:
            x, y = (read(args.data / name / kind / file.name) for kind in KINDS)
            scores.append((psnr(x, y), psnr(x, METHODS[method](y, 0))))
        return dict(zip(("noisy", "psnr"), np.transpose(scores), strict=True))

    for name in args.sets:
        for method in args.methods or ["ours_blind"]:
            record(args, f"{name}-{method}", functools.partial(run, name, method), every=args.every)


def rivals(args: argparse.Namespace) -> None:
    """The central 192×192 of four evenly spaced pairs. A rival gets its best σ for each."""

    def run(name: str, method: str) -> records.Record:
        every = len(list((args.data / name / "clean").iterdir())) // 4 + 1
        scores = []
        for pair in zip(*(load(args.data, f"{name}/{kind}", every) for kind in KINDS), strict=True):
            x, y = (a[len(a) // 2 - 96 :, a.shape[1] // 2 - 96 :][:192, :192] for a in pair)
            factors = [1] if method == "ours_blind" else args.factors or FACTORS
            scores.append([psnr(x, METHODS[method](y, k * np.std(y - x))) for k in factors])
        return {"psnr": np.max(scores, 1), "by_factor": scores}

    for name in args.sets:
        for method in args.methods or ["bm3d", "non_local_means", "ours_blind"]:
            title = "-".join(map(str, [name, "crops", method, *args.factors]))
            record(args, title, functools.partial(run, name, method))


def clean(args: argparse.Namespace) -> None:
    """What `denoise` does to photographs that need nothing."""

    def run() -> records.Record:
        return {
            "psnr": [psnr(x, shipped().denoise(x)) for x in load(args.data, "cbsd68", args.every)]
        }

    record(args, "clean-ours", run, every=args.every)


def speed(args: argparse.Namespace) -> None:
    """CPU seconds, with the estimate and after a first call, in grey."""
    clean = load(args.data, "set12")[7]
    white = with_noise(clean, 25, 7)
    blotchy = clean + ndimage.gaussian_filter(white - clean, 0.7)
    cases = {name: (name, white) for name in ("ours_blind", "ours_one_view", "non_local_means")}
    cases |= {"ours_blotchy": ("ours_blind", blotchy), "bm3d": ("bm3d", white)}

    def seconds(name: str, side: int) -> float:
        (method, noisy), start = cases[name], time.process_time()
        METHODS[method](noisy[:side, :side], 25 / 255)
        return round(time.process_time() - start, 3)

    def run() -> records.Record:
        for name in cases:
            seconds(name, 240)
        return {
            f"{name}-{side}": [seconds(name, side) for _ in range(1 if name == "bm3d" else 3)]
            for side in (256, 512)
            for name in cases
        }

    record(args, "speed-ours", run)


def memory(args: argparse.Namespace) -> None:
    """The peak of the whole process for 24 megapixels of RGB."""

    def run() -> records.Record:
        crop = np.uint8(255 * load(args.data, "sidd/noisy", 10_000)[0])
        image = np.tile(crop, (16, 24, 1))[:4000, :6000]
        shipped().denoise(image)
        return {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}

    record(args, "memory-ours", run)


if __name__ == "__main__":
    tasks = {
        task.__name__: task for task in (real, rivals, clean, quality, inpainting, speed, memory)
    }
    parser = records.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--set", choices=["set12", "bsd68", "cbsd68"], default="set12")
    parser.add_argument("--sets", nargs="+", default=["cc15", "fmd", "sidd"], help="of real noise")
    parser.add_argument("--levels", type=int, nargs="+", default=[25], help="σ, of 255")
    parser.add_argument("--factors", type=float, nargs="+", default=[], help="for `rivals`")
    parser.add_argument("--methods", nargs="+", choices=METHODS | INPAINTERS)
    parser.add_argument("--every", type=int, default=1, help="score only every nth image")
    args = parser.parse_args()
    for task in args.tasks:
        tasks[task](args)
