from keras import ops

from keras_contrast import _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Shape, Tensor
from keras_contrast.layers.linear_encoder import LinearEncoder

ORIENTATIONS = 8


@serializable
class OrientedEncoder(LinearEncoder):
    """A `LinearEncoder` that applies each filter in its four rotations and their mirror images.

    The output has eight neighbouring channels for each of the `units`, which `OrientationPool`
    merges. The arguments are those of `LinearEncoder`, and the kernel must be square.

    Examples:
        >>> tuple(OrientedEncoder(2, 3)(np.zeros((1, 6, 6, 1))).shape)
        (1, 4, 4, 16)
    """

    def _drive(self, x: Tensor) -> Tensor:
        kernels = [self.kernel, ops.swapaxes(self.kernel, 0, 1)]
        for axis in (0, 1):
            kernels += [ops.flip(kernel, axis) for kernel in kernels]
        return self._filter(x, ops.reshape(ops.stack(kernels, 4), (*self.kernel.shape[:3], -1)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.kernel_size is None or self.kernel_size[0] != self.kernel_size[1]:
            raise _checks.invalid("kernel_size", self.kernel_size, "that of a square")
        *rest, _ = self._shape_to_last(super().compute_output_shape(input_shape))
        return self._shape_from_last((*rest, ORIENTATIONS * self.units))
