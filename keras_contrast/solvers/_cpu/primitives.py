"""What the kernels need from the compiler."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

# Rows are padded to a multiple of this many values, which fill eight vector registers.
BLOCK = 64
# The kernels allocate nothing, and counting references would make threads wait for each other.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "_nrt": False,
}
_FUSE = ["contract"]
# Its type would show the first argument, which Numba supplies.
_intrinsic: Any = intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk."""
    # Numba notices changes to the kernel's own file alone, but names its cache after the kernel.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        compiled = numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:
        # No folder can be written to.
        compiled = numba.njit(function, nogil=True, **_OPTIONS)

    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OSError:
            # Numba could not write its cache, as on a full disk, but holds the code in memory.
            return compiled(*arguments)

    return cast(Function, call)


def part(function: Function) -> Function:
    """A function that only kernels call."""
    return register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


class _Vectors:
    """Writes the instructions that load and store `lanes` values of an array at once."""

    def __init__(self, context: Any, builder: Any, dtype: Any, size: int) -> None:
        self.context, self.builder, self.lanes = context, builder, size * 32 // dtype.bitwidth
        self.kind = ir.VectorType(context.get_value_type(dtype), self.lanes)

    def arrays(self, kinds: Any, values: Any) -> list[Any]:
        pairs = zip(kinds, values, strict=False)
        return [self.context.make_array(kind)(self.context, self.builder, v) for kind, v in pairs]

    def _address(self, array: Any, start: Any, row: Any) -> Any:
        if row is not None:
            stride = self.builder.extract_value(array.shape, 1)
            start = self.builder.add(self.builder.mul(row, stride), start)
        return self.builder.bitcast(self.builder.gep(array.data, [start]), self.kind.as_pointer())

    def load(self, array: Any, start: Any, row: Any = None) -> Any:
        return self.builder.load(self._address(array, start, row), align=4)

    def store(self, value: Any, array: Any, start: Any, row: Any = None) -> None:
        self.builder.store(value, self._address(array, start, row), align=4)

    def times(self, array: Any, index: Any, vector: Any) -> Any:
        """`array[index] * vector`."""
        builder = self.builder
        factor = builder.load(builder.gep(array.data, [index]))
        factor = builder.insert_element(self.kind(None), factor, cgutils.int32_t(0))
        first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, self.lanes), None)
        return builder.fmul(builder.shuffle_vector(factor, factor, first_lane), vector, flags=_FUSE)


@_intrinsic  # type: ignore[untyped-decorator]
def subtract_rows(
    _: Any, out: Any, rows: Any, weights: Any, count: Any, start: Any, stop: Any
) -> Any:
    """`out[start:stop] -= weights[:count] @ rows[:count, start:stop]`, in whole blocks.

    Most of the time goes here. A block of `out` stays in registers while the rows pass, which the
    compiler does not arrange for a plain loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, out.dtype, BLOCK)
        target, matrix, factors = vectors.arrays(signature.args[:3], arguments)
        (count, start, stop), lanes = arguments[3:], vectors.lanes
        # Going back and forth as rows are added starts on the blocks that are still in the cache.
        backwards = builder.trunc(count, cgutils.bool_t)
        last = builder.and_(builder.sub(stop, cgutils.intp_t(1)), cgutils.intp_t(-lanes))
        with cgutils.for_range_slice(builder, start, stop, cgutils.intp_t(lanes)) as (block, _):
            block = builder.select(backwards, builder.sub(builder.add(start, last), block), block)
            total = cgutils.alloca_once_value(builder, vectors.load(target, block))
            with cgutils.for_range(builder, count) as loop:
                term = vectors.times(factors, loop.index, vectors.load(matrix, block, loop.index))
                builder.store(builder.fsub(builder.load(total), term, flags=_FUSE), total)
            vectors.store(builder.load(total), target, block)

    return numba.void(out, rows, weights, numba.intp, numba.intp, numba.intp), generate


@_intrinsic  # type: ignore[untyped-decorator]
def rotate_rows(
    _: Any, rows: Any, cosines: Any, sines: Any, first: Any, last: Any, width: Any
) -> Any:
    """Rotate `rows[i, :width]` with the next row by angle i, for i from `first` to before `last`.

    The row that each rotation hands to the next stays in registers, half a block at a time.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, rows.dtype, BLOCK // 2)
        matrix, cosines, sines = vectors.arrays(signature.args[:3], arguments)
        (first, last, width), one = arguments[3:], cgutils.intp_t(1)
        blocks = cgutils.intp_t(0), width, cgutils.intp_t(vectors.lanes)
        with cgutils.for_range_slice(builder, *blocks) as (block, _):
            carried = cgutils.alloca_once_value(builder, vectors.load(matrix, block, first))
            with cgutils.for_range_slice(builder, first, last, one) as (i, _):
                a, b = builder.load(carried), vectors.load(matrix, block, builder.add(i, one))
                upper = vectors.times(cosines, i, b), vectors.times(sines, i, a)
                lower = vectors.times(cosines, i, a), vectors.times(sines, i, b)
                vectors.store(builder.fsub(*upper, flags=_FUSE), matrix, block, i)
                builder.store(builder.fadd(*lower, flags=_FUSE), carried)
            vectors.store(builder.load(carried), matrix, block, last)

    return numba.void(rows, cosines, sines, numba.intp, numba.intp, numba.intp), generate


@part
def whole_vectors(count: int) -> int:
    """`count`, rounded up so that a loop over padded arrays has no scalar tail."""
    return (count + 31) & ~31


@part
def ranked(score: Any, index: int, low_bits: int) -> Any:
    """An integer that orders like a positive `score`, with `index ^ low_bits` in its low bits.

    The largest of these is found by vector instructions, unlike the place of a largest float.
    """
    bits = np.float32(score).view(np.int32)
    return np.int32(np.int32(bits | low_bits) ^ np.int32(index))
