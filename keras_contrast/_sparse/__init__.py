"""The sparse-coding core, on tensors: minimising ½‖x − operator(z)‖² + penalty(z).

The public functions have no ½, so they pass half of their `l1` to a penalty.
"""

from keras_contrast._sparse.operators import Convolution, Matrix, Operator, operator_for
from keras_contrast._sparse.penalties import L1, GroupL2, NonNegative, Penalty, Ridge
from keras_contrast._sparse.steps import FistaState, LeastSquares, fista, proximal_step

__all__ = [
    "L1",
    "Convolution",
    "FistaState",
    "GroupL2",
    "LeastSquares",
    "Matrix",
    "NonNegative",
    "Operator",
    "Penalty",
    "Ridge",
    "fista",
    "operator_for",
    "proximal_step",
]
