"""Learn features from all the images in a folder, then classify from a few labels.

The folder has a subfolder for each class; images that nobody has sorted go in --unlabelled. The
saved model takes images of any size with values in [0, 1], and gives a probability for each class
of classes.json.
"""

import argparse
import json
import sys
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure

import keras_contrast as kc


def loading(args: argparse.Namespace) -> dict:
    return {"pattern": args.pattern, "limit": args.limit, "value_range": args.value_range}


def load(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, list[str]]:
    if args.data is None:
        return kc.data.sample_textures(args.resolution or 32, per_class=100)
    first = kc.data.load_images(args.data, **loading(args) | {"limit": 20})
    typical = np.median([image.shape[:2] for image in first])
    side = args.resolution or int(np.clip(typical, 16, 128 if args.size == "large" else 64))
    return kc.data.load_labelled(args.data, size=side, resize="stretch", **loading(args))


def with_unlabelled(x: np.ndarray, args: argparse.Namespace) -> list[np.ndarray]:
    if args.unlabelled is None:
        return list(x)
    like_x = {"grey": x.shape[3] == 1, "size": x.shape[1], "resize": "stretch"}
    return [*x, *kc.data.load_images(args.unlabelled, **like_x, **loading(args))]


def learning_curve(features: np.ndarray, y: np.ndarray, most: int) -> dict[int, float]:
    """For some numbers of labels a class, the accuracy on the images whose labels went unused."""
    curve = {}
    for count in sorted({min(count, most) for count in (2, 5, 10, 20, 50, 100, most)}):
        few, rest = kc.data.split_per_class(y, count, seed=0)
        head = keras.Sequential([keras.layers.Dense(y.max() + 1)])
        kc.training.fit_ridge_classifier(head, features[few], y[few], verbose=0)
        curve[count] = kc.data.mean_per_class_accuracy(
            y[rest], head.predict_on_batch(features[rest])
        )
    return curve


def draw_curves(curves: dict[str, dict[int, float]], path: Path) -> None:
    axes = Figure(figsize=(5.5, 3.8), layout="constrained").subplots()
    for name, curve in curves.items():
        axes.semilogx(list(curve), [100 * score for score in curve.values()], "o-", label=name)
    axes.set_xticks(list(curve), map(str, curve))
    axes.minorticks_off()
    axes.set(xlabel="Labels a class", ylabel="Accuracy on the other images, %")
    axes.legend()
    axes.figure.savefig(path)


def draw_filters(network: keras.Model, channels: int, path: Path) -> None:
    """The first encoder's filters act on whitened patches."""
    patch = network.get_layer("whitening_1").kernel_size
    kernel = keras.ops.convert_to_numpy(network.get_layer("encoder_1").kernel)[0, 0]
    kc.plots.filter_sheet(kernel.T.reshape(-1, *patch, channels)[:256]).savefig(path)


def main(args: argparse.Namespace) -> None:
    if args.output.exists() and any(args.output.iterdir()) and not args.resume:
        raise ValueError(f"{args.output} holds earlier results; pass --resume or another --output.")
    keras.utils.set_random_seed(0)
    x, y, names = load(args)
    most = min(args.labels, np.bincount(y).min() - 1)
    if most < 2:
        raise ValueError("Each class needs at least three images, and --labels at least 2.")
    images = with_unlabelled(x, args)
    print(f"Learning features from {len(images)} images")
    args.output.mkdir(parents=True, exist_ok=True)

    network = kc.models.feature_network(args.size, channels=x.shape[3], resolution=x.shape[1])
    kc.training.pretrain(
        network,
        images,
        method=args.method,
        patches=args.patches,
        checkpoint_dir=args.output / "checkpoints",
    )
    model = keras.Sequential([network, keras.layers.Dense(len(names), activation="softmax")])
    few, _ = kc.data.split_per_class(y, most, seed=0)
    kc.training.fit_ridge_classifier(model, x[few], y[few])
    model.save(args.output / "model.keras")
    (args.output / "classes.json").write_text(json.dumps(names), encoding="utf-8")

    curves = {
        "learned features": learning_curve(network.predict(x, batch_size=8), y, most),
        "raw pixels": learning_curve(x.reshape(len(x), -1), y, most),
    }
    draw_curves(curves, args.output / "accuracy.png")
    draw_filters(network, x.shape[3], args.output / "filters.png")
    for name, curve in curves.items():
        print(f"{name}: {curve[most]:.1%} with {most} labels a class")
    print(f"Results are in {args.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder, .npz file or data set's name (default: textures)")
    parser.add_argument("--unlabelled", help="further images to learn the features from")
    parser.add_argument("--pattern", help="the files to load, such as '*.jpg'")
    parser.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="as stored in the files (default: by bit depth)",
    )
    parser.add_argument("--limit", type=int, default=10_000, help="the most images to load")
    parser.add_argument("--labels", type=int, default=50, help="the most to use of each class")
    parser.add_argument("--size", choices=["small", "large"], default="small")
    parser.add_argument(
        "--method", choices=["psd", "contrastive", "kmeans", "random"], default="psd"
    )
    parser.add_argument("--patches", type=int, help="to learn each stage's filters from")
    parser.add_argument(
        "--resolution", type=int, help="in pixels (default: the images', up to 64, or 128 if large)"
    )
    parser.add_argument("--output", type=Path, default=Path("outputs/few_labels"))
    parser.add_argument("--resume", action="store_true", help="go on from results in --output")
    try:
        main(parser.parse_args())
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
