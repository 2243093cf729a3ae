from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Tensor
from keras_contrast.layers._bases import ElementwiseLayer


@serializable
class SparseState(ElementwiseLayer):
    """Passes its input on, and adds `lambda_l1 · mean(|z|)` to the model's loss.

    This is the sparse-state training of Jarrett et al. Put it after any normalisation, or a
    smaller gain evades the penalty. The penalty does not depend on the batch size.

    Args:
        lambda_l1: The weight of the penalty, at least 0.
        reduction: `"mean"` averages over each sample and `"sum"` sums over it.

    Examples:
        >>> layer = SparseState(0.5)
        >>> _ = layer(np.array([[1.0, -3.0]]))
        >>> float(layer.losses[0])
        1.0
    """

    def __init__(self, lambda_l1: float = 0.4, *, reduction: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lambda_l1 = _checks.number("lambda_l1", lambda_l1)
        self.reduction = _checks.choice("reduction", reduction, ("mean", "sum"))

    def _formula(self, x: Tensor) -> Tensor:
        if self.lambda_l1:
            sizes = magnitude(x)
            if self.reduction == "sum" and len(x.shape) > 1:
                sizes = ops.sum(sizes, tuple(range(1, len(x.shape))))
            self.add_loss(self.lambda_l1 * ops.mean(sizes))
        return x

    def get_config(self) -> Config:
        return {**super().get_config(), "lambda_l1": self.lambda_l1, "reduction": self.reduction}
