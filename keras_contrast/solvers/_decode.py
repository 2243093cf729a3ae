from typing import Any

import keras
from keras import ops

from keras_contrast import _batches, _checks, _sparse
from keras_contrast._batches.values import is_tensor, real
from keras_contrast._saving import serializable
from keras_contrast._types import Tensor
from keras_contrast.solvers import _arguments


@serializable
class Decode(keras.Operation):
    """An operation, so that symbolic codes of unknown size make a model that can be saved."""

    def __init__(self, padding: str, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding = padding

    def call(self, codes: Tensor, dictionary: Tensor) -> Tensor:
        codes = ops.convert_to_tensor(codes)
        if not keras.backend.is_float_dtype(codes.dtype):
            codes = ops.cast(codes, "float32")
        atoms = ops.cast(ops.convert_to_tensor(dictionary), codes.dtype)
        return _sparse.operator_for(atoms, self.padding).synthesize(codes)

    def compute_output_spec(self, codes: Tensor, dictionary: Tensor) -> keras.KerasTensor:
        sign = 1 if self.padding == "valid" else -1
        pairs = zip(codes.shape[1:-1], dictionary.shape[1:-1], strict=True)
        sides = [side and side + sign * (taps - 1) for side, taps in pairs]
        return keras.KerasTensor((codes.shape[0], *sides, dictionary.shape[-1]), codes.dtype)


def decode(codes: Any, dictionary: Any, *, padding: str = "valid") -> Any:
    """The signals that `codes` stand for: `codes @ dictionary`, or its convolutional form.

    Arrays give a NumPy array, in float64 if the codes are. If either argument is a tensor, a
    variable or symbolic, the result is a tensor with gradients for both.

    Args:
        codes: As `sparse_code` gives them.
        dictionary: `(atoms, features)`, `(atoms, k, c)` or `(atoms, kh, kw, c)`.
        padding: The padding with which the codes were found.

    Examples:
        >>> decode(np.ones((1, 4, 4, 2)), np.ones((2, 3, 3, 1))).shape
        (1, 6, 6, 1)
    """
    _checks.choice("padding", padding, ("valid", "full"))
    on_tensors = is_tensor(codes) or is_tensor(dictionary)
    codes, dictionary = _operand("codes", codes), _operand("dictionary", dictionary)
    shape, atoms = tuple(codes.shape), tuple(dictionary.shape)
    if len(shape) != len(atoms) or len(shape) not in (2, 3, 4) or shape[-1] != atoms[0]:
        raise _checks.invalid("codes.shape", shape, f"of codes for {atoms} atoms")
    pairs = zip(shape[1:-1], atoms[1:-1], strict=True)
    if padding == "full" and any(side is not None and side < taps for side, taps in pairs):
        raise _checks.invalid("codes.shape", shape, f"no smaller than {atoms} atoms, when padded")
    if on_tensors:
        parts = (p if is_tensor(p) else p.astype("float32") for p in (codes, dictionary))
        return Decode(padding)(*parts)
    dtype = _arguments.precision(codes)
    if len(shape) == 2:
        return codes.astype(dtype, copy=False) @ dictionary.astype(dtype)
    signals = Decode(padding)(codes.astype("float32"), dictionary.astype("float32"))
    return _batches.to_numpy(signals).astype(dtype, copy=False)


def _operand(name: str, values: Any) -> Any:
    if not is_tensor(values):
        return real(name, values)
    if "complex" in (dtype := keras.backend.standardize_dtype(values.dtype)):
        raise _checks.invalid(f"{name}.dtype", dtype, "real")
    return values
