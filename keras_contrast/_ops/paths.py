"""The one place that decides how each operation is computed.

All paths of an operation agree in value and gradient. `"direct"` is the backend's own kernel:
the choice on accelerators, and the only one for images whose size is unknown while tracing.
"""

import itertools
import math

from keras_contrast import _backend
from keras_contrast._types import Shape

CONV_PATHS = ("auto", "direct", "patches", "fourier")
BLUR_PATHS = ("auto", "direct", "banded")
POOL_PATHS = ("auto", "direct", "slices")

_LARGEST_TILE = 24
# A banded product does work in proportion to the side for each pixel.
_LARGEST_BANDED_SIDE = 512
# The patch matrix is a copy of the input for each kernel position.
_MOST_PATCH_VALUES = 2**28
_TYPICAL_BATCH = 32
# Smaller maps stay in the cache between passes.
_SMALLEST_SLICED_MAP = 2**15
# Smaller bands make thin products, and larger ones leave the cache while they are transposed.
_BAND_VALUES = range(2**15, 2**17)


def _settled(requested: str, shape: Shape) -> str | None:
    if None in tuple(shape)[1:]:
        return "direct"
    if requested != "auto":
        return requested
    return None if _backend.on_cpu() else "direct"


def _batch_size(shape: Shape) -> int:
    # Exporters pass symbolic sizes.
    return shape[0] if isinstance(shape[0], int) else _TYPICAL_BATCH


def _fourier_cost(shape: Shape, kernel: Shape, tile: tuple[int, int]) -> int:
    """Multiplications for a batch."""
    kernel_height, kernel_width, channels, units = kernel
    down, across = tile[0] - kernel_height + 1, tile[1] - kernel_width + 1
    tiles = math.ceil((shape[1] - kernel_height + 1) / down)
    tiles *= math.ceil((shape[2] - kernel_width + 1) / across)
    per_tile = math.prod(tile) * channels + 2 * channels * units + down * across * units
    return math.prod(tile) * (_batch_size(shape) * tiles * per_tile + math.prod(kernel))


def fourier_tile(shape: Shape, kernel: Shape) -> tuple[int, int]:
    heights, widths = (
        range(size, min(side, max(_LARGEST_TILE, size + 8)) + 1)
        for size, side in zip(kernel[:2], shape[1:3], strict=True)
    )
    return min(
        itertools.product(heights, widths), key=lambda tile: _fourier_cost(shape, kernel, tile)
    )


def conv_path(requested: str, shape: Shape, kernel: Shape, strides: tuple[int, int]) -> str:
    if path := _settled(requested, shape):
        return path
    if strides != (1, 1):
        return "direct"
    positions = _batch_size(shape) * (shape[1] - kernel[0] + 1) * (shape[2] - kernel[1] + 1)
    # Transposes and thin products eat a smaller saving. XLA's own gradients are easier to beat.
    overhead = 1.5 if _backend.under_xla() else 2
    fourier = overhead * _fourier_cost(shape, kernel, fourier_tile(shape, kernel))
    if fourier < positions * math.prod(kernel):
        return "fourier"
    fits = positions * math.prod(kernel[:3]) <= _MOST_PATCH_VALUES
    return "patches" if fits and _backend.under_xla() else "direct"


def blur_path(requested: str, shape: Shape) -> str:
    if path := _settled(requested, shape):
        return path
    return "banded" if max(shape[1], shape[2]) <= _LARGEST_BANDED_SIDE else "direct"


def pool_path(requested: str, shape: Shape) -> str:
    # Slices pay only when a compiler fuses them.
    return _settled(requested, shape) or ("slices" if _backend.under_xla() else "direct")


def _fuses_loops() -> bool:
    return _backend.under_xla() and _backend.on_cpu()


def shrink_path(dtype: str) -> str:
    # The rational form has more operations, which pay only in one loop, and float32's precision.
    return "rational" if _fuses_loops() and dtype == "float32" else "exact"


def summed_slices(shape: Shape, axis: int) -> int:
    """How many slices to add before a reduction along `axis`."""
    if None in shape[1:] or not _fuses_loops() or math.prod(shape[1:]) < _SMALLEST_SLICED_MAP:
        return 1
    # A slice of the channels must still fill a vector register.
    return max(1, min(4, shape[3] // 8) if axis == 3 else min(5, shape[axis]))


def band_height(shape: Shape) -> int:
    """How many rows of a map to transpose at a time. The number divides the height."""
    _, height, width, channels = shape
    divisors = (rows for rows in range(1, height) if height % rows == 0)
    return max(
        (rows for rows in divisors if rows * width * channels in _BAND_VALUES), default=height
    )
