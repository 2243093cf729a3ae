"""Names for the types that Keras leaves unannotated."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Tensor: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[Any, ...]
Config: TypeAlias = dict[str, Any]
