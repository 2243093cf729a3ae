"""SOAP: Adam in the eigenvectors of the gradients' row and column covariances."""

import keras
import numpy as np
from keras import ops

_MOMENTUM, _MEMORY = 0.9, 0.99


def _matrices(values):
    """A weight with three or more axes is a stack of matrices."""
    count = values.shape[0] if len(values.shape) > 2 else 1
    return ops.reshape(values, (count, -1, values.shape[-1]))


class SOAP(keras.optimizers.Optimizer):
    """Weights with fewer than `least_axes` get plain Adam. Call `rotate` every few dozen steps.

    `paces` holds factors on the learning rate, by the name of a weight.
    """

    def __init__(self, learning_rate, paces, least_axes=3, **kwargs):
        super().__init__(learning_rate, **kwargs)
        self.paces, self.least_axes = paces, least_axes

    def build(self, variables):
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        self._covariances, self._bases = {}, {}
        for index, variable in enumerate(variables):
            if variable.ndim >= self.least_axes:
                count, *sides = _matrices(variable).shape
                shapes = [(count, side, side) for side in sides]
                self._covariances[index] = [self.add_variable(shape) for shape in shapes]
                self._bases[index] = [self.add_variable(shape) for shape in shapes]
        self.rotate()

    def rotate(self):
        for index, covariances in self._covariances.items():
            for covariance, basis in zip(covariances, self._bases[index], strict=True):
                basis.assign(np.linalg.eigh(covariance.numpy())[1])

    def update_step(self, gradient, variable, learning_rate):
        index, steps = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        mean = _MOMENTUM * self._means[index] + (1 - _MOMENTUM) * gradient
        self.assign(self._means[index], mean)

        def turned(values, back=False):
            if index not in self._bases:
                return values
            rule = "kia,kab,kjb->kij" if back else "kai,kab,kbj->kij"
            left, right = self._bases[index]
            return ops.reshape(ops.einsum(rule, left, _matrices(values), right), variable.shape)

        rules = ("kia,kja->kij", "kai,kaj->kij")
        for covariance, rule in zip(self._covariances.get(index, ()), rules, strict=False):
            products = ops.einsum(rule, _matrices(gradient), _matrices(gradient))
            self.assign(covariance, _MEMORY * covariance + products)
        square = _MEMORY * self._squares[index] + (1 - _MEMORY) * ops.square(turned(gradient))
        self.assign(self._squares[index], square)
        scale = ops.sqrt(square / (1 - _MEMORY**steps)) + 1e-12
        step = turned(turned(mean) / (1 - _MOMENTUM**steps) / scale, back=True)
        self.assign_sub(variable, learning_rate * self.paces.get(variable.name, 1.0) * step)
