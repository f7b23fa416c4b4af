"""The compiling decorator, and scalar operations that LLVM can vectorise."""

from collections.abc import Callable
from math import factorial, log
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, overload

# Not "reassoc": fast_exp rounds by adding and subtracting a large number.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}}
typed_intrinsic: Any = intrinsic  # its stubs count the typing context as an argument
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_EDITION = f"{crc32(_SOURCES):08x}"


def compiled(function: Callable[..., Any], **changes: Any) -> Any:
    # numba names its cache after the function, and misses a change to a callee in another file.
    function.__qualname__ += f"_{_EDITION}"
    try:
        return njit(cache=True, **_OPTIONS | changes)(function)
    except RuntimeError:  # nowhere to write the cache: a read-only install and home
        return njit(**_OPTIONS | changes)(function)


def compiled_sums(function: Callable[..., Any]) -> Any:
    """For loops whose sums may be taken in any order, and that must pass NaN on."""
    return compiled(function, fastmath={"contract", "reassoc"})


@typed_intrinsic
def pack(_: Any, value: Any, index: Any, mask: Any) -> Any:
    """A non-negative float's bits, with index in those under mask.

    Such integers order as the floats do, and their maximum vectorises where an argmax does not.
    """
    integer = ir.IntType(value.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number, position, low = arguments
        position, low = builder.trunc(position, integer), builder.trunc(low, integer)
        bits = builder.bitcast(number, integer)
        return builder.or_(builder.and_(bits, builder.not_(low)), position)

    return types.Integer.from_bitwidth(value.bitwidth)(value, types.int64, types.int64), generate


@typed_intrinsic
def ranked(_: Any, gain: Any, curve: Any, index: Any, mask: Any) -> Any:
    """As pack, for about log(gain² / curve), given the bits of two float32; least if gain is 0."""
    integer = ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        gain, curve, position, low = arguments
        position, low = builder.trunc(position, integer), builder.trunc(low, integer)
        rank = builder.sub(gain, builder.lshr(curve, integer(1)))
        rank = builder.select(builder.icmp_signed(">", gain, integer(0)), rank, integer(-(2**31)))
        return builder.or_(builder.and_(rank, builder.not_(low)), position)

    return types.int32(types.int32, types.int32, types.int64, types.int64), generate


@typed_intrinsic
def unpack(_: Any, packed: Any) -> Any:
    """The float whose bits these are."""
    real = types.float32 if packed.bitwidth == 32 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(real))

    return real(packed), generate


@typed_intrinsic
def pointer_like(_: Any, array: Any, address: Any) -> Any:
    """An address as a pointer to this array's type of element."""
    pointer = types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(pointer))

    return pointer(array, types.intp), generate


def fast_exp(x: float) -> float:
    """exp(min(x, 0)) to the precision of x's type, without a call into libm."""
    return float(np.exp(min(x, 0.0)))


@overload(fast_exp, jit_options={**_OPTIONS, "forceinline": True}, strict=False)
def _fast_exp(x: Any) -> Any:
    # The floor keeps results, and their products with weights, clear of slow subnormal numbers.
    real, integer, degree, floor = (
        (np.float32, np.int32, 6, -60.0) if x.bitwidth == 32 else (np.float64, np.int64, 12, -600.0)
    )
    mantissa = np.finfo(real).nmant
    lowest, zero, rounder = real(floor), real(0), real(1.5 * 2.0**mantissa)
    log2_e, ln_2, one_bits = real(1 / log(2)), real(log(2)), real(1).view(integer)
    taylor = np.array([1 / factorial(power) for power in range(degree, -1, -1)], real)

    def implementation(x: Any) -> Any:
        x = min(max(x, lowest), zero)
        shifted = x * log2_e + rounder
        rest = x - (shifted - rounder) * ln_2
        total = taylor[0]
        for k in range(1, degree + 1):
            total = total * rest + taylor[k]
        return total * unpack(integer((pack(shifted, 0, 0) << mantissa) + one_bits))

    return implementation
