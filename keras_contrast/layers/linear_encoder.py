from keras_contrast._fusion.reuse import reusable
from keras_contrast._saving import serializable
from keras_contrast._types import Tensor
from keras_contrast.layers.encoder import Encoder


@serializable
class LinearEncoder(Encoder):
    """`x·W`: a bank of filters, with no bias or activation, that `training.pretrain` learns.

    Pre-training sets the filters to the learned atoms, and scales them so that the responses
    have a root mean square of one. Follow the layer with a rectifier. Without `kernel_size` it
    acts on the last axis like `Dense`; with one, on images like `Conv2D`. The arguments are those
    of `LISTAEncoder` that concern its filters.

    Examples:
        >>> tuple(LinearEncoder(8, 3)(np.zeros((2, 6, 6, 1))).shape)
        (2, 4, 4, 8)
    """

    def _drive(self, x: Tensor) -> Tensor:
        return reusable(self._filter(x, self.kernel))

    def _activate(self, drive: Tensor) -> Tensor:
        return drive
