"""Draw the pictures of the page of layers: python docs/draw_layers.py"""

from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure

import keras_contrast as kc
from keras_contrast import layers

FOLDER = Path(__file__).parent / "figures"
array = keras.ops.convert_to_numpy


def curves(name: str, reach: float, variants: dict[str, keras.layers.Layer]) -> None:
    u = np.linspace(-reach, reach, 401, dtype="float32")
    figure = Figure(figsize=(5, 2.6), layout="constrained")
    values = {label: array(layer(u[:, None]))[:, 0] for label, layer in variants.items()}
    kc.plots.nonlinearity_curve(u, values, ax=figure.subplots())
    figure.savefig(FOLDER / f"layer-{name}.png", dpi=90)


def pictures(name: str, panels: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(1.8 * len(panels), 2.1), layout="constrained")
    for ax, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        ax.imshow(np.squeeze(array(image)), cmap="gray")
        ax.set_title(title, fontsize=10)
        ax.set_axis_off()
    figure.savefig(FOLDER / f"layer-{name}.png", dpi=80)


def main() -> None:
    keras.utils.set_random_seed(0)
    curves("symmetric-logistic", 14, {f"u0={u}": layers.SymmetricLogistic(u) for u in (8, 4)})
    curves("threshold-power", 4, {f"power={p}": layers.ThresholdPower(2, p) for p in (2, 1.01)})
    asymmetric = layers.LearnedNonlinearity((1, -0.4), (1.4, 0), (1.69, 1.1))
    curves("learned", 4, {"default": layers.LearnedNonlinearity(), "the paper's": asymmetric})
    curves("shrink", 2, {f"threshold=1, beta={b}": layers.SmoothShrink(1, b) for b in (2, 20)})
    curves("abs", 2, {"|u|": layers.AbsRectifier()})
    curves("energy", 2, {f"epsilon={e}": layers.EnergyPooling(1, epsilon=e) for e in (0.01, 0.3)})
    curves(
        "tanh",
        3,
        {
            f"gain={g}": layers.TanhEncoder(
                1, kernel_initializer="ones", gain_initializer=keras.initializers.Constant(g)
            )
            for g in (1, 2)
        },
    )

    colour = kc.data.fit_longest_side(kc.data.sample_photographs(grey=False)[0], 128)[None]
    photograph = colour.mean(3, keepdims=True)
    normalized = layers.LocalContrastNorm()(photograph)
    pictures("contrast", {"input": photograph, "output": normalized})
    kernel = np.outer([1, 2, 1], [1, 0, -1])[..., None, None] / 4
    edges = keras.initializers.Constant(np.concatenate([kernel, kernel.swapaxes(0, 1)], 3))
    codes = layers.LISTAEncoder(2, 3, threshold=1.0, kernel_initializer=edges)(normalized)
    pictures("lista", {"input": normalized, "unit 1": codes[..., 0], "unit 2": codes[..., 1]})
    energy = layers.AbsRectifier()(codes[..., :1])
    pools = {"MaxPool(6)": layers.MaxPool(6)(energy), "AvgPool(6)": layers.AvgPool(6)(energy)}
    pictures("pooling", {"input": energy, **pools})
    cells = np.split(array(layers.PyramidAvgPool((4, 3, 2))(photograph))[0], [16, 25])
    levels = {f"level {n}": c.reshape(n, n) for n, c in zip((4, 3, 2), cells, strict=True)}
    pictures("pyramid", {"input": photograph, **levels})
    yuv = layers.YUVContrastNorm()
    yuv.adapt(colour)
    pictures("yuv", {"input": colour, **{n: yuv(colour)[..., i] for i, n in enumerate("YUV")}})
    pictures("gray", {"input": colour[:, :80], "output": layers.GrayContrastNorm()(colour[:, :80])})

    patches = kc.data.extract_patches(kc.data.sample_photographs(), 8, 20_000, seed=0)
    whitening = layers.Whitening(32, remove_dc=True)
    whitening.adapt(patches)
    sheet = kc.plots.filter_sheet(array(whitening.matrix).T.reshape(-1, 8, 8), columns=16)
    sheet.savefig(FOLDER / "layer-whitening.png", dpi=60)

    figure = Figure(figsize=(5, 2.6), layout="constrained")
    ax = figure.subplots()
    x = patches.reshape(-1, 64) - patches.mean((1, 2))
    for weight in (0, 3):
        encoder = layers.LISTAEncoder(64, seed=0)
        model = keras.Sequential([encoder, layers.SparseState(weight), keras.layers.Dense(64)])
        model.compile(keras.optimizers.Adam(0.01), "mse")
        model.fit(x / x.std(), x / x.std(), batch_size=200, epochs=3, verbose=0)
        states = array(encoder(x / x.std())).ravel()
        ax.hist(
            states, np.linspace(-3, 3, 61), histtype="step", log=True, label=f"lambda_l1={weight}"
        )
    ax.set(xlabel="State of an autoencoder", ylabel="Count")
    ax.legend(frameon=False)
    figure.savefig(FOLDER / "layer-sparse-state.png", dpi=90)


if __name__ == "__main__":
    main()
