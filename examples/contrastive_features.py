"""Learn image features by telling patches of photographs from noise."""

import argparse
import math

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import scripts


def learn(
    images: list[np.ndarray], count: int, epochs: int, seed: int, **options: object
) -> kc.models.ContrastiveNoise:
    patches = kc.data.extract_patches(images, 14, count, seed)
    whitening = kc.layers.Whitening(49, remove_dc=True)
    whitening.adapt(patches)
    model = kc.models.ContrastiveNoise(whitening=whitening, seed=seed, **options)
    steps = epochs * math.ceil(0.9 * count / 1000)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, steps)))
    model.fit(patches, batch_size=1000, epochs=epochs, validation_split=0.1)
    return model


def main(args: argparse.Namespace) -> None:
    model = learn(
        scripts.photographs(args, grey=not args.colour),
        args.patches,
        args.epochs,
        args.seed,
        nonlinearity=args.nonlinearity,
        reference=args.reference,
        scorer=kc.models.PooledScorer(100, 100, seed=args.seed) if args.pooled else None,
    )
    model.save(args.output / "model.keras")
    sheet = kc.plots.filter_sheet(model.features, norms=np.linalg.norm(model.kernel, axis=0))
    sheet.savefig(args.output / "features.png")
    if args.pooled:
        pooling = keras.ops.convert_to_numpy(model.scorer.pooling)
        kc.plots.pooled_filters(model.features, pooling).savefig(args.output / "pools.png")


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=12, data="scikit-image's photographs")
    parser.add_argument("--patches", type=scripts.positive, default=90_000)
    parser.add_argument("--nonlinearity", default="symmetric_logistic")
    parser.add_argument("--reference", choices=["gaussian", "marginals"], default="gaussian")
    parser.add_argument("--pooled", action="store_true", help="add a second layer")
    parser.add_argument("--colour", action="store_true")
    scripts.run(main, parser)
