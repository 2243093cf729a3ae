"""How close DPSD's encoders come to the optimal objective, by their number of steps.

The data are 8×8 patches of the bundled photographs, without their means and at unit variance.
"""

import functools

import keras
import numpy as np
from parts import records

import keras_contrast as kc

SETTINGS = {"atoms": 128, "l1": 0.5, "patches": 19_200, "epochs": 4, "batch_size": 128}
STEPS = (1, 3, 8)
ATOMS, L1 = SETTINGS["atoms"], SETTINGS["l1"]


@functools.cache
def patches() -> tuple[np.ndarray, np.ndarray]:
    """Training patches, and 2,000 others."""
    x = kc.data.extract_patches(kc.data.sample_photographs(), 8, SETTINGS["patches"] + 2000, 0)
    x = x.reshape(len(x), -1)
    x -= x.mean(1, keepdims=True)
    x /= x.std()
    return x[2000:], x[:2000]


def trained(encoder: keras.layers.Layer, rate: float, **options: object) -> kc.models.DPSD:
    model = kc.models.DPSD(encoder, l1=L1, seed=0, **options)
    epochs, batch_size = SETTINGS["epochs"], SETTINGS["batch_size"]
    updates = epochs * SETTINGS["patches"] // batch_size
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, updates)))
    model.fit(patches()[0], batch_size=batch_size, epochs=epochs, verbose=0)
    return model


@functools.cache
def learned_together(steps: int, encoder_loss: str) -> kc.models.DPSD:
    encoder = kc.layers.LISTAEncoder(ATOMS, steps=steps, seed=0)
    return trained(encoder, 0.01, encoder_loss=encoder_loss)


def from_dictionary(steps: int, train: bool) -> kc.models.DPSD:
    atoms = learned_together(1, "codes").dictionary
    encoder = kc.layers.LISTAEncoder.from_dictionary(atoms, L1, steps)
    if not train:
        return kc.models.DPSD(encoder, l1=L1, dictionary=atoms)
    return trained(encoder, 0.002, encoder_loss="energy", dictionary=atoms, train_dictionary=False)


def unrolled(steps: int) -> kc.models.DPSD:
    # A LISTAEncoder shrinks once before its first step.
    return trained(kc.layers.UnrolledLISTA(ATOMS, steps=steps + 1, seed=0), 0.01)


ENCODERS = {
    "codes": lambda steps: learned_together(steps, "codes"),
    "ista": lambda steps: from_dictionary(steps, train=False),
    "energy": lambda steps: learned_together(steps, "energy"),
    "unrolled": unrolled,
    "from-dictionary": lambda steps: from_dictionary(steps, train=True),
}


def measure(name: str) -> records.Record:
    scores, x = {"objective": [], "optimum": []}, patches()[1]
    for steps in STEPS:
        keras.utils.set_random_seed(0)
        model = ENCODERS[name](steps)
        codes = keras.ops.convert_to_numpy(model(x))
        scores["objective"].append(model.energy(x, codes).mean())
        scores["optimum"].append(model.energy(x).mean())
    return scores


if __name__ == "__main__":
    folder = records.parser(__doc__).parse_args().results / "encoder-steps"
    for name in ENCODERS:
        run = functools.partial(measure, name)
        scores = records.recorded(folder / name, {**SETTINGS, "steps": STEPS}, run)
        print(name, np.divide(scores["objective"], scores["optimum"]).round(2))
