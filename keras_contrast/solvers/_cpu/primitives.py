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
# Its type would show the first argument, which Numba supplies.
_intrinsic: Any = intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk."""
    # Numba notices changes to the kernel's own file alone, but names its cache after the kernel.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True, **_OPTIONS))
    except RuntimeError:
        # No folder can be written to.
        return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))


def part(function: Function) -> Function:
    """A function that only kernels call."""
    return register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


@_intrinsic  # type: ignore[untyped-decorator]
def subtract_rows(_: Any, out: Any, rows: Any, weights: Any, count: Any, width: Any) -> Any:
    """`out[:width] -= weights[:count] @ rows[:count, :width]`, with `width` rounded up to blocks.

    Most of the time goes here. A block of `out` stays in registers while the rows pass, which the
    compiler does not arrange for a plain loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, matrix, factors = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        lanes = BLOCK * 32 // out.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(out.dtype), lanes)
        first_lane = ir.Constant(ir.VectorType(cgutils.int32_t, lanes), None)
        stride = builder.extract_value(matrix.shape, 1)

        def block(array: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        # Going back and forth as rows are added starts on the blocks that are still in the cache.
        backwards = builder.trunc(arguments[3], cgutils.bool_t)
        last = builder.and_(builder.sub(arguments[4], cgutils.intp_t(1)), cgutils.intp_t(-lanes))
        bounds = cgutils.intp_t(0), arguments[4], cgutils.intp_t(lanes)
        with cgutils.for_range_slice(builder, *bounds) as (start, _):
            start = builder.select(backwards, builder.sub(last, start), start)
            total = cgutils.alloca_once_value(builder, builder.load(block(target, start), align=4))
            with cgutils.for_range(builder, arguments[3]) as loop:
                weight = builder.load(builder.gep(factors.data, [loop.index]))
                weight = builder.insert_element(vector(None), weight, cgutils.int32_t(0))
                weight = builder.shuffle_vector(weight, weight, first_lane)
                offset = builder.add(builder.mul(loop.index, stride), start)
                row = builder.load(block(matrix, offset), align=4)
                product = builder.fmul(weight, row, flags=["contract"])
                builder.store(builder.fsub(builder.load(total), product, flags=["contract"]), total)
            builder.store(builder.load(total), block(target, start), align=4)

    return numba.void(out, rows, weights, numba.intp, numba.intp), generate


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
