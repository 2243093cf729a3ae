"""The papers' networks as a competent user would write them in stock Keras: the speed baseline."""

import keras
import numpy as np
from keras import ops


class Lista(keras.layers.Layer):
    """A masked `ops.conv`, and shrinkage through one softplus."""

    def __init__(self, size: int, table: np.ndarray) -> None:
        super().__init__()
        self.table = table.astype("float32")
        units = table.shape[1]
        self.kernel = self.add_weight((size, size, *table.shape), "lecun_normal")
        self.inhibition = self.add_weight((units, units), "zeros")
        self.threshold = self.add_weight((units,), keras.initializers.Constant(0.3))
        self.beta = self.add_weight((units,), keras.initializers.Constant(10.0))

    def shrink(self, x: keras.KerasTensor) -> keras.KerasTensor:
        knee = ops.log(ops.expm1(self.beta * self.threshold))
        smooth = ops.softplus(self.beta * ops.abs(x) - knee) * (1 / self.beta)
        return ops.sign(x) * (smooth + (knee / self.beta - self.threshold))

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        drive = ops.conv(x, self.kernel * self.table)
        inhibition = self.inhibition * (1 - ops.eye(self.table.shape[1]))
        return self.shrink(drive - ops.matmul(self.shrink(drive), inhibition))


class ContrastNorm(keras.layers.Layer):
    """The blur is one convolution of the channel mean."""

    def __init__(self, size: int) -> None:
        super().__init__()
        taps = np.exp(-0.5 * ((np.arange(size) - size // 2) / 1.6) ** 2)
        self.window = np.outer(taps, taps)[:, :, None, None].astype("float32")

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        coverage = ops.conv(ops.ones((1, *x.shape[1:3], 1)), self.window, padding="same")

        def blur(values: keras.KerasTensor) -> keras.KerasTensor:
            mean = ops.mean(values, -1, keepdims=True)
            return ops.conv(mean, self.window, padding="same") / coverage

        centred = x - blur(x)
        deviation = ops.sqrt(ops.maximum(blur(ops.square(centred)), 1e-20))
        floor = ops.maximum(ops.mean(deviation, (1, 2), keepdims=True), 1e-4)
        return centred / ops.maximum(deviation, floor)


def cifar10(first: np.ndarray, second: np.ndarray) -> keras.Model:
    inputs = keras.Input((32, 32, 3))
    x = ContrastNorm(9)(keras.layers.MaxPooling2D(4, 2)(ops.abs(Lista(7, first)(inputs))))
    x = ContrastNorm(3)(keras.layers.MaxPooling2D(3, 1)(ops.abs(Lista(7, second)(x))))
    return keras.Model(inputs, keras.layers.Dense(10)(keras.layers.Flatten()(x)))


def caltech101(first: np.ndarray, second: np.ndarray) -> keras.Model:
    inputs = keras.Input((143, 143, 1))
    x = keras.layers.AveragePooling2D(10, 5)(ContrastNorm(9)(ops.abs(Lista(9, first)(inputs))))
    x = ContrastNorm(9)(ops.abs(Lista(9, second)(x)))
    cells = [
        keras.layers.Flatten()(keras.layers.AveragePooling2D(window, stride)(x))
        for window, stride in ((6, 4), (8, 5), (10, 8), (18, 18))
    ]
    return keras.Model(inputs, keras.layers.Dense(102)(ops.concatenate(cells, 1)))
