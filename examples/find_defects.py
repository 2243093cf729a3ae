"""Learn from good images alone, then rank the images of a folder by how defective they look."""

import argparse
import csv
import math
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import keras_contrast as kc

BATCH, SHEET_COLUMNS = 8, 8


def textures() -> tuple[list[np.ndarray], list[np.ndarray], list[str]]:
    """Overlapping crops of one brick wall; every second test crop gets a stain or a scratch."""
    good, test = (
        list(images[labels == names.index("brick")])
        for images, labels, names in (
            kc.data.sample_textures(96, 200, split="all"),
            kc.data.sample_textures(96, 16, split="all", seed=1),
        )
    )
    names = []
    for number, image in enumerate(test):
        kind, top, left = ("good", "stain", "good", "scratch")[number % 4], 10 + 4 * number, 30
        if kind == "stain":
            image[top : top + 9, left : left + 12] *= 0.5
        elif kind == "scratch":
            image[top + np.arange(50) // 3, left + np.arange(50)] *= 1.8
        names.append(f"{kind}-{number}")
    return good, test, names


def folders(args: argparse.Namespace) -> tuple[list[np.ndarray], list[np.ndarray], list[str]]:
    root = args.test.expanduser()
    good = kc.data.list_images(args.data, pattern=args.pattern)
    test = kc.data.list_images(root, split="all", pattern=args.pattern)
    grey = kc.data.load_images(good, size=8, value_range=args.value_range)[0].shape[2] == 1

    def load(file: Path) -> np.ndarray:
        """Shrunk with the model's own filter, so that the threshold holds for raw images too."""
        (image,) = kc.data.load_images([file], grey=grey, value_range=args.value_range)
        planes = map(Image.fromarray, np.moveaxis(image, 2, 0))
        return np.dstack([p.resize((args.size,) * 2, Image.Resampling.BILINEAR) for p in planes])

    names = [file.relative_to(root if root.is_dir() else root.parent).as_posix() for file in test]
    return list(map(load, good)), list(map(load, test)), names


def train(good: list[np.ndarray], args: argparse.Namespace) -> kc.models.NoveltyDetector:
    held_out = max(len(good) // 6, math.ceil(1 / args.false_alarm_rate) - 1)
    if len(good) <= held_out:
        raise ValueError(
            f"A false alarm rate of {args.false_alarm_rate} needs {held_out} good images to "
            f"calibrate, and more to learn from, but there are {len(good)}."
        )
    order = np.random.default_rng(args.seed).permutation(len(good))
    seen, unseen = ([good[i] for i in part] for part in np.split(order, [len(good) - held_out]))
    epochs = math.ceil(args.steps / math.ceil(len(seen) / BATCH))
    steps = epochs * math.ceil(len(seen) / BATCH)
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=8e-3, warmup_steps=steps // 20
    )
    model = kc.models.NoveltyDetector(args.size, seed=args.seed)
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    model.fit(seen, batch_size=BATCH, epochs=epochs, verbose=2)
    model.calibrate(unseen, args.false_alarm_rate)
    return model


def write_table(path: Path, names: list[str], result: dict, order: np.ndarray) -> None:
    # The byte order mark tells spreadsheets the encoding, and "./" keeps them from reading a name
    # as a formula, a number or a date.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["file", "score", "novel"])
        for i in order:
            score, novel = round(float(result["score"][i]), 4), int(result["novel"][i])
            table.writerow([f"./{names[i]}", score, novel])


def heat_maps(images: list, result: dict, order: np.ndarray, threshold: float) -> Figure:
    """Each image over its map, numbered as in the table."""
    rows = math.ceil(len(order) / SHEET_COLUMNS)
    figure = Figure(figsize=(1.6 * SHEET_COLUMNS, 3.3 * rows), layout="constrained")
    axes = figure.subplots(2 * rows, SHEET_COLUMNS)
    for ax in axes.flat:
        ax.set_axis_off()
    for rank, i in enumerate(order):
        row, column = divmod(rank, SHEET_COLUMNS)
        above, below = axes[2 * row : 2 * row + 2, column]
        above.imshow(np.clip(images[i] / (2 * images[i].mean() + 1e-9), 0, 1), "gray", clim=(0, 1))
        verdict = "novel" if result["novel"][i] else "good"
        above.set_title(f"{rank + 1}: {result['score'][i]:.1f}, {verdict}", fontsize=9)
        heat = below.imshow(result["map"][i], "inferno", clim=(threshold - 7, threshold + 1))
    figure.colorbar(heat, ax=axes, shrink=0.5, label="Logit of a defect")
    return figure


def main(args: argparse.Namespace) -> None:
    keras.utils.set_random_seed(args.seed)
    good, test, names = folders(args) if args.data else textures()
    args.output.mkdir(parents=True, exist_ok=True)
    model = train(good, args)
    model.save(args.output / "model.keras")
    result = model.predict(test, verbose=0)
    order = np.argsort(-result["score"], kind="stable")
    write_table(args.output / "scores.csv", names, result, order)
    heat_maps(test, result, order[:24], model.threshold).savefig(args.output / "heat_maps.png")
    print(f"{result['novel'].sum()} of {len(test)} images are novel. See {args.output}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of good images; by default a bundled texture")
    parser.add_argument("--test", type=Path, help="the folder of images to examine")
    parser.add_argument("--pattern", help="a glob on file names, such as '*.jpg'")
    parser.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="as stored in the files (default: by bit depth)",
    )
    parser.add_argument("--size", type=int, help="the side to examine at: 256, or 96 without data")
    parser.add_argument("--steps", type=int, help="training steps: 5000, or 600 without data")
    parser.add_argument("--false-alarm-rate", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("outputs/find_defects"))
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    args = parser.parse_args()
    size, steps = (256, 5000) if args.data else (96, 600)
    args.size = size if args.size is None else args.size
    args.steps = steps if args.steps is None else args.steps
    if (args.data is None) != (args.test is None):
        parser.error("--data and --test go together")
    if min(args.size, args.steps) < 1 or not 0 < args.false_alarm_rate < 1:
        parser.error("--size and --steps must be positive, and --false-alarm-rate between 0 and 1")
    if args.output.is_dir() and any(args.output.iterdir()) and not args.overwrite:
        parser.error(f"{args.output} holds earlier results: pass --overwrite or another --output")
    try:
        main(args)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
