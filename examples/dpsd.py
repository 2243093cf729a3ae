"""Learn a dictionary, and an encoder that predicts its sparse codes."""

import argparse

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import scripts


def learn(
    patches: np.ndarray, labels: np.ndarray | None, epochs: int, seed: int, **options: object
) -> kc.models.DPSD:
    model = kc.models.DPSD(kc.layers.LISTAEncoder(100, seed=seed), seed=seed, **options)
    steps = epochs * max(1, len(patches) // 256)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, steps)))
    model.fit(patches, labels, batch_size=256, epochs=epochs)
    return model


def main(args: argparse.Namespace) -> None:
    if args.labelled:
        (images, labels), (held_out, truth), classes = scripts.labelled(args, 32)
        normalize = kc.layers.LocalContrastNorm()
        images, held_out = (keras.ops.convert_to_numpy(normalize(x)) for x in (images, held_out))
        patches, origins = kc.data.extract_patches(
            images, 12, args.patches, args.seed, return_indices=True
        )
        options = {"num_classes": classes, "classifier_input": args.classifier_input}
        model = learn(patches, labels[origins], args.epochs, args.seed, l1=args.l1, **options)
        guesses = model.classify(held_out[:, 10:22, 10:22]).argmax(1)
        print(f"Accuracy on held-out patches: {np.mean(guesses == truth):.1%}")
    else:
        images = scripts.photographs(args, normalize=True)
        patches = kc.data.extract_patches(images, 12, args.patches, args.seed)
        model = learn(patches, None, args.epochs, args.seed, l1=args.l1)
    some = patches[:1000]
    excess = model.energy(some, model.predict(some, verbose=0)).sum() / model.energy(some).sum() - 1
    print(f"The encoder's codes cost {excess:.1%} more than the best ones")
    model.save(args.output / "model.keras")
    kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=8, data="photographs, or textures with --labelled")
    parser.add_argument("--patches", type=scripts.positive, default=60_000)
    parser.add_argument("--l1", type=float, default=2.0)
    parser.add_argument("--labelled", action="store_true", help="use the label term")
    parser.add_argument("--classifier-input", choices=["signed", "magnitude"], default="magnitude")
    scripts.run(main, parser)
