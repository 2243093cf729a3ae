"""What people with few labels would use instead of the feature networks."""

from collections.abc import Iterator

import keras
import numpy as np
from skimage.feature import hog

DINO_SIDE, DINO_BATCH = 168, 16


def dinov2(x: np.ndarray) -> np.ndarray:
    """The class token and the mean patch token of DINOv2-small. It needs `transformers`."""
    import torch
    from transformers import AutoModel

    model, features = AutoModel.from_pretrained("facebook/dinov2-small"), []
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.inference_mode():
        for images in torch.tensor(x).permute(0, 3, 1, 2).split(DINO_BATCH):
            images = torch.nn.functional.interpolate(images, DINO_SIDE, mode="bicubic")
            tokens = model((images - mean) / deviation).last_hidden_state
            features.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
    return np.concatenate(features)


def colour_statistics(x: np.ndarray) -> np.ndarray:
    """Standardised quantiles of each channel, and of the differences between channels."""
    planes = np.concatenate([x, x - np.roll(x, 1, 3)], 3) if x.shape[3] > 1 else x
    quantiles = np.concatenate(np.quantile(planes, [0.05, 0.25, 0.5, 0.75, 0.95], (1, 2)), 1)
    return (quantiles / quantiles.std(0).clip(1e-6)).astype("float32")


def fixed_features(name: str, x: np.ndarray) -> np.ndarray:
    if name in ("dinov2", "colour"):
        return dinov2(x) if name == "dinov2" else colour_statistics(x)
    if name == "hog":
        cell = x.shape[1] // 8
        x = np.array([hog(i, 9, (cell, cell), (3, 3), channel_axis=2) for i in x], "float32")
    return x.reshape(len(x), -1)


def cnn_predictions(
    x: np.ndarray, y: np.ndarray, scored: np.ndarray, steps: int, batch_size: int, width: int
) -> np.ndarray:
    """Five convolutions of stock Keras, trained from scratch with shifts and mirroring."""
    layers = [keras.Input(x.shape[1:]), keras.layers.Rescaling(4, -2)]
    for factor, pools in ((1, False), (1, True), (2, False), (2, True), (4, False)):
        layers += [keras.layers.Conv2D(factor * width, 3, padding="same", use_bias=False)]
        layers += [keras.layers.MaxPooling2D()] * pools
        layers += [keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(y.max() + 1)]
    model = keras.Sequential(layers + head)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - 50, warmup_target=5e-3, warmup_steps=50
    )
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.1), loss, metrics=["accuracy"])
    padded = np.pad(x, [(0, 0), (4, 4), (4, 4), (0, 0)], "reflect")
    padded, targets = np.concatenate([padded, padded[:, :, ::-1]]), np.tile(y, 2)
    crops = np.lib.stride_tricks.sliding_window_view(padded, x.shape[1:], (1, 2, 3))[:, :, :, 0]
    random, one_hot = np.random.default_rng(0), np.eye(y.max() + 1, dtype="float32")

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            rows, top, left = (random.integers(n, size=batch_size) for n in crops.shape[:3])
            yield crops[rows, top, left], one_hot[targets[rows]]

    model.fit(batches(), epochs=4, steps_per_epoch=steps // 4, shuffle=False, verbose=2)
    return model.predict(scored, 100, verbose=0).argmax(1)
