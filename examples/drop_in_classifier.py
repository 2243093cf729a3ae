"""Drop the layers into an ordinary Keras classifier."""

import argparse

import keras

import keras_contrast as kc
from keras_contrast import scripts


def main(args: argparse.Namespace) -> None:
    train, validation, classes = scripts.labelled(args, args.size)
    model = keras.Sequential(
        [
            keras.Input(train[0].shape[1:]),
            kc.layers.LocalContrastNorm(),
            kc.layers.LISTAEncoder(32, 7),
            kc.layers.AbsRectifier(),
            kc.layers.LocalContrastNorm(),
            kc.layers.PyramidAvgPool((2, 1)),
            kc.layers.SparseState(0.01),
            keras.layers.Dense(classes, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=True)
    history = model.fit(*train, validation_data=validation, epochs=args.epochs).history
    model.save(args.output / "model.keras")
    kc.plots.learning_curves(history, "accuracy").savefig(args.output / "accuracy.png")


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=10, data="crops of three textures")
    parser.add_argument("--size", type=scripts.positive, default=32, help="side of the images")
    scripts.run(main, parser)
