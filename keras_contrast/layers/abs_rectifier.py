from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._saving import serializable
from keras_contrast._types import Tensor
from keras_contrast.layers._bases import ElementwiseLayer


@serializable
class AbsRectifier(ElementwiseLayer):
    """`|x|`, elementwise, with gradient 0 at zero on every backend.

    Examples:
        >>> ops.convert_to_numpy(AbsRectifier()(np.array([-2.0, 3.0])))
        array([2., 3.], dtype=float32)
    """

    def _formula(self, x: Tensor) -> Tensor:
        return magnitude(x)
