"""Classify from a few labels, denoise and find defects, on pictures that come with the package."""

import argparse
import logging
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc

LABELS = (2, 5, 10, 20)


def accuracies(features: np.ndarray, y: np.ndarray, unseen: np.ndarray, truth: np.ndarray) -> list:
    curve = []
    for count in LABELS:
        few, _ = kc.data.split_per_class(y, count, seed=0)
        head = keras.Sequential([keras.layers.Dense(3)])
        kc.training.fit_ridge_classifier(head, features[few], y[few], groups=few, verbose=0)
        kernel, bias = head.get_weights()
        curve.append(100 * kc.data.mean_per_class_accuracy(truth, unseen @ kernel + bias))
    return curve


def classify(patches: int) -> Figure:
    x, y, _ = kc.data.sample_textures(24, per_class=100)
    unseen, truth, _ = kc.data.sample_textures(24, per_class=100, split="test")
    network = kc.models.feature_network(channels=1, seed=0)
    kc.training.pretrain(network, x, patches=patches, verbose=0)

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    kernel = keras.ops.convert_to_numpy(network.get_layer("encoder_1").kernel)[0, 0]
    kc.plots.filter_sheet(kernel.T.reshape(-1, 6, 6)[:100], title="Learned without labels", ax=left)
    for name, describe in (
        ("learned features", lambda images: network.predict(images, verbose=0)),
        ("raw pixels", lambda images: images.reshape(len(images), -1)),
    ):
        curve = accuracies(describe(x), y, describe(unseen), truth)
        print(f"  {name}: {curve[-1]:.0f}% with {LABELS[-1]} labels a class")
        right.plot(LABELS, curve, "o-", label=name)
    right.set(title="Brick, grass or gravel?", xlabel="Labels a class", ylabel="Test accuracy, %")
    right.set(xticks=LABELS, ylim=(0, 102))
    right.legend()
    return figure


def denoise() -> Figure:
    clean = kc.data.sample_photographs(grey=False)[0][30:222, 130:322]
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    pictures = [clean, noisy, kc.models.pretrained_denoiser().denoise(noisy)]
    before, after = (peak_signal_noise_ratio(clean, p, data_range=1) for p in pictures[1:])
    print(f"  PSNR {before:.1f} dB before, {after:.1f} dB after")
    captions = ["original", f"noisy, {before:.1f} dB", f"denoised, {after:.1f} dB"]
    return kc.plots.image_rows({"": np.clip(pictures, 0, 1)}, captions={"": captions})


def bricks(count: int, split: str) -> np.ndarray:
    images, labels, names = kc.data.sample_textures(64, count, split=split)
    return images[labels == names.index("brick")]


def find_defects(epochs: int) -> Figure:
    good, test = bricks(160, "train"), bricks(4, "test")
    test[1, 20:29, 30:42] *= 0.5
    test[3, 30 + np.arange(40) // 3, 12 + np.arange(40)] *= 1.8
    model = kc.models.NoveltyDetector(64, seed=0)
    rates = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(good) // 8)
    model.compile(keras.optimizers.Adam(rates, beta_2=0.99))
    model.fit(good, batch_size=8, epochs=epochs, verbose=0)
    model.calibrate(bricks(100, "validation"), false_alarm_rate=0.02)
    result = model.predict(test, verbose=0)

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    for i, (above, below) in enumerate(figure.subplots(2, 4).T):
        name, verdict = ("good", "stained", "good", "scratched")[i], result["novel"][i]
        print(f"  {name} bricks: {'defect' if verdict else 'no defect'} found")
        above.imshow(test[i], "gray", clim=(0, 1))
        above.set_title(f"{name}: {'flagged' if verdict else 'passed'}")
        below.imshow(result["map"][i], "inferno", clim=(model.threshold - 4, model.threshold + 4))
        above.set_axis_off()
        below.set_axis_off()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=12_000, help="for the features")
    parser.add_argument("--epochs", type=int, default=40, help="for the detector")
    parser.add_argument("--output", type=Path, default=Path("outputs/tour"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    # TensorFlow takes our several small models for one that is traced again and again.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    keras.utils.set_random_seed(0)
    print("Denoising a photograph", flush=True)
    denoise().savefig(args.output / "tour-denoising.png", dpi=90)
    print("Learning features without labels, then classifying from a few", flush=True)
    classify(args.patches).savefig(args.output / "tour-features.png", dpi=90)
    print("Learning from good bricks alone, then looking for defects", flush=True)
    find_defects(args.epochs).savefig(args.output / "tour-defects.png", dpi=90)
    print(f"The pictures are in {args.output}")
