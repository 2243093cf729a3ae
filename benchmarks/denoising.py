"""Score the denoiser beside BM3D and scikit-image, all on the same damaged images.

`data` holds the folders train400, set12 and bsd68. Results are clipped to [0, 1] before scoring.
"""

import argparse
import functools
import hashlib
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from parts import records
from PIL import Image
from skimage import restoration
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_denoiser.py"
Method = Callable[[np.ndarray, float], np.ndarray]
shipped = functools.cache(kc.models.pretrained_denoiser)


def bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    import bm3d

    return bm3d.bm3d(noisy, sigma)


def non_local_means(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """With the settings of scikit-image's own example."""
    return restoration.denoise_nl_means(noisy, 5, 6, h=0.6 * sigma, sigma=sigma)


METHODS: dict[str, Method] = {
    "bm3d": bm3d,
    "non_local_means": non_local_means,
    "ours": lambda noisy, sigma: shipped().denoise(noisy, sigma),
    "ours_blind": lambda noisy, _: shipped().denoise(noisy),
    "ours_one_view": lambda noisy, sigma: shipped().denoise(noisy, sigma, views=1),
    "ours_eight_views": lambda noisy, sigma: shipped().denoise(noisy, sigma, views=8),
    "ours_by_channel": lambda noisy, sigma: np.dstack(
        [shipped().denoise(noisy[..., c], sigma) for c in range(3)]
    ),
}
INPAINTERS = {
    "biharmonic": restoration.inpaint_biharmonic,
    "ours": lambda image, missing: shipped().inpaint(image, missing),
}


def load(data: Path, name: str) -> list[np.ndarray]:
    if name == "colour":
        photographs = [x for x in kc.data.sample_photographs(grey=False) if np.ptp(x, axis=2).any()]
        return [x[len(x) // 2 - 96 :, x.shape[1] // 2 - 96 :][:192, :192] for x in photographs]
    return [image[..., 0] for image in kc.data.load_images(data / name, grey=True)]


def with_noise(image: np.ndarray, level: int, index: int) -> np.ndarray:
    return image + np.random.default_rng([level, index]).normal(0, level / 255, image.shape)


def psnr(clean: np.ndarray, restored: np.ndarray) -> float:
    return round(peak_signal_noise_ratio(clean, restored.clip(0, 1), data_range=1), 4)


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


def example(args: argparse.Namespace) -> None:
    """The training example at σ = 25, on clean images and on one noisy copy of each."""
    noisy = args.work / "noisy"
    noisy.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(load(args.data, "train400")):
        # Room is left on both sides, so that the noise is not clipped.
        stored = (with_noise(image, 25, 1000 + index) + 0.5) / 2 * 65535
        Image.fromarray(stored.clip(0, 65535).astype("uint16")).save(noisy / f"{index}.tif")
    flags = {
        "clean": ["--data", args.data / "train400", "--noise", 25 / 255, 25 / 255],
        "noisy": ["--data", noisy, "--noisy"],
    }

    def run(name: str) -> records.Record:
        folder, before = (
            args.work / f"denoiser-{name}",
            resource.getrusage(resource.RUSAGE_CHILDREN),
        )
        command = [sys.executable, EXAMPLE, *flags[name], "--output", folder]
        subprocess.run(list(map(str, command)), check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        model = keras.saving.load_model(folder / "denoiser.keras", compile=False)
        scores = denoised(model.denoise, load(args.data, "set12"), 25)
        return {**scores, "training_cpu_seconds": sum(after[:2]) - sum(before[:2])}

    for name in flags:
        record(args, f"example-{name}", functools.partial(run, name))


def speed(args: argparse.Namespace) -> None:
    """Seconds for each of four calls on a 512×512 image, with the methods taking turns."""
    noisy = with_noise(load(args.data, "set12")[7], 25, 7)

    def seconds(name: str) -> float:
        start = time.perf_counter()
        METHODS[name](noisy, 25 / 255)
        return round(time.perf_counter() - start, 3)

    def run() -> records.Record:
        names = "ours", "ours_one_view", "ours_eight_views", "bm3d", "non_local_means"
        turns = [[seconds(name) for name in names] for _ in range(4)]
        return dict(zip(names, np.transpose(turns), strict=True))

    record(args, "speed-ours", run)


def memory(args: argparse.Namespace) -> None:
    """The peak of the whole process for 24 megapixels of RGB. It does not grow with the steps."""

    def run() -> records.Record:
        image = np.random.default_rng(0).integers(256, size=(4000, 6000, 3), dtype="uint8")
        kc.models.Denoiser(steps=2).denoise(image, views=1)
        return {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}

    record(args, "memory", run)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (quality, inpainting, example, speed, memory)}
    parser = records.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--set", choices=["set12", "bsd68", "colour"], default="set12")
    parser.add_argument("--levels", type=int, nargs="+", default=[25], help="σ, of 255")
    parser.add_argument("--methods", nargs="+", choices=METHODS | INPAINTERS)
    parser.add_argument("--every", type=int, default=1, help="score only every nth image")
    args = parser.parse_args()
    for task in args.tasks:
        tasks[task](args)
