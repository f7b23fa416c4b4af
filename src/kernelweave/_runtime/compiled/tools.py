"""The compiling decorator, and scalar operations that LLVM can vectorise."""

from collections.abc import Callable
from math import factorial, log
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, is_jitted, overload

from kernelweave._runtime.compiled.cache import enable_cache

Routine = TypeVar("Routine", bound=Callable[..., object])
# An intrinsic is given the types of its arguments. It returns its signature, and a function that
# generates its instructions.
Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]

# Not "reassoc": fast_exp rounds by adding and subtracting a large number.
_FAST_MATH = {"contract", "nnan", "nsz"}
typed_intrinsic: Any = intrinsic  # its stubs count the typing context as an argument


def compiled(function: Routine) -> Routine:
    """Compile a function on first use. It releases the GIL, and may assume that it meets no NaN."""
    return _compile(function, _FAST_MATH)


def compiled_sums(function: Routine) -> Routine:
    """As `compiled`, for loops whose sums may be taken in any order, and that must pass NaN on."""
    return _compile(function, {"contract", "reassoc"})


def _compile(function: Routine, fastmath: set[str]) -> Routine:
    routine = njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    if is_jitted(routine):  # NUMBA_DISABLE_JIT leaves it as it is
        enable_cache(routine)
    return cast(Routine, routine)


@typed_intrinsic
def pack(_: object, value: types.Float, index: types.Integer, mask: types.Integer) -> Intrinsic:
    """A non-negative float's bits, with index in those under mask.

    Such integers order as the floats do, and their maximum vectorises where an argmax does not.
    """
    integer = ir.IntType(value.bitwidth)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        number, position, low = arguments
        position = builder.trunc(position, integer)
        low = builder.trunc(low, integer)
        bits = builder.bitcast(number, integer)
        return builder.or_(builder.and_(bits, builder.not_(low)), position)

    result = types.Integer.from_bitwidth(value.bitwidth)
    return result(value, types.int64, types.int64), generate


@typed_intrinsic
def ranked(
    _: object, gain: types.Integer, curve: types.Integer, index: types.Integer, mask: types.Integer
) -> Intrinsic:
    """As pack, for about log(gain² / curve), given the bits of two float32; least if gain is 0."""
    integer = ir.IntType(32)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        gain, curve, position, low = arguments
        position = builder.trunc(position, integer)
        low = builder.trunc(low, integer)
        rank = builder.sub(gain, builder.lshr(curve, integer(1)))
        gains = builder.icmp_signed(">", gain, integer(0))
        rank = builder.select(gains, rank, integer(-(2**31)))
        return builder.or_(builder.and_(rank, builder.not_(low)), position)

    return types.int32(types.int32, types.int32, types.int64, types.int64), generate


@typed_intrinsic
def unpack(_: object, packed: types.Integer) -> Intrinsic:
    """The float whose bits these are."""
    real = types.float32 if packed == types.int32 else types.float64

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        return builder.bitcast(arguments[0], context.get_value_type(real))

    return real(packed), generate


@typed_intrinsic
def pointer_like(_: object, array: types.Array, address: types.Integer) -> Intrinsic:
    """An address as a pointer to this array's type of element."""
    pointer = types.CPointer(array.dtype)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(arguments[1], context.get_value_type(pointer))

    return pointer(array, types.intp), generate


@compiled
def index_mask(n: int) -> int:
    """The low bits that `pack` needs for an index below n."""
    mask = 1
    while mask < n:
        mask = 2 * mask + 1
    return mask


def fast_exp(x: float) -> float:
    """exp(min(x, 0)) to the precision of x's type, without a call into libm."""
    return float(np.exp(min(x, 0.0)))


@overload(
    fast_exp,
    jit_options={
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _FAST_MATH,
        "forceinline": True,
    },
    strict=False,
)
def _fast_exp(x: types.Float) -> Callable[[np.floating], np.floating]:
    """exp(x) = 2^k exp(rest), with k put straight into a float's exponent. It has no branch, so a
    loop around it vectorises.
    """
    real: type[np.floating]
    integer: type[np.integer]
    # The floor keeps results, and their products with weights, clear of slow subnormal numbers.
    if x.bitwidth == 32:
        real = np.float32
        integer = np.int32
        degree = 6
        floor = -60.0
    else:
        real = np.float64
        integer = np.int64
        degree = 12
        floor = -600.0
    mantissa = np.finfo(real).nmant
    lowest = real(floor)
    zero = real(0)
    rounder = real(1.5 * 2.0**mantissa)  # adding it leaves the nearest integer in the lowest bits
    log2_e = real(1 / log(2))
    ln_2 = real(log(2))
    one_bits = real(1).view(integer)
    taylor = np.array([1 / factorial(power) for power in range(degree, -1, -1)], real)

    def implementation(x: np.floating) -> np.floating:
        x = min(max(x, lowest), zero)
        shifted = x * log2_e + rounder
        rest = x - (shifted - rounder) * ln_2
        total = taylor[0]
        for k in range(1, degree + 1):
            total = total * rest + taylor[k]
        power_of_two = unpack(integer((pack(shifted, 0, 0) << mantissa) + one_bits))
        return total * power_of_two

    return implementation
