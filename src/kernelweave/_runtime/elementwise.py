"""The operations that a kernel's formula may use, besides `+`, `-`, `*` and `abs`.

Each works on NumPy arrays and on PyTorch tensors. `compiled/formulas.py` teaches them to numba, and
`_kernels/secants.py` to the numbers that `explain` uses, so a formula is written once.
"""

from functools import singledispatch
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from kernelweave import _arrays
from kernelweave._arrays import Array

if TYPE_CHECKING:
    from torch import Tensor


class Number(Protocol):
    """What a formula computes with. The other operand is of the same kind, or is a float."""

    def __add__(self, other: Any, /) -> Self: ...

    def __sub__(self, other: Any, /) -> Self: ...

    def __mul__(self, other: Any, /) -> Self: ...

    def __rmul__(self, other: Any, /) -> Self: ...

    def __abs__(self) -> Self: ...


# PyTorch may not be installed, so its tensors are the case that is not registered.


@singledispatch
def capped_exp(exponent: "Tensor") -> "Tensor":
    """exp(min(exponent, 0)): rounding cannot make two rows more alike than equal ones.

    It may overwrite the exponent, which must be an intermediate value that is not used again.
    """
    return exponent.clamp_(max=0).exp_()


@capped_exp.register(np.ndarray)
def _(exponent: Array) -> Array:
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


@singledispatch
def inverse_root(value: "Tensor") -> "Tensor":
    """1 / sqrt(value), or 0 where the value is 0."""
    return value.rsqrt().masked_fill_(value <= 0, 0)


@inverse_root.register(np.ndarray)
def _(value: Array) -> Array:
    return _arrays.reciprocal(np.sqrt(value))


def quotient(numerator: Number | float, denominator: Number) -> Number:
    """numerator / denominator, where 0 / 0 is 0. The denominator is never negative."""
    return divide_into(denominator, numerator)


@singledispatch
def divide_into(denominator: "Tensor", numerator: "Tensor | float") -> "Tensor":
    """As `quotient`, with the argument that decides the kind of number first."""
    tiny = np.finfo(f"f{denominator.element_size()}").tiny
    return numerator / denominator.clamp(min=float(tiny))


@divide_into.register(np.ndarray)
def _(denominator: Array, numerator: Array | float) -> Array:
    return numerator * _arrays.reciprocal(denominator)


@singledispatch
def power(base: "Tensor", degree: int) -> "Tensor":
    """base to the power of a whole degree, of at least 1."""
    return base**degree


@power.register(np.ndarray)
def _(base: Array, degree: int) -> Array:
    values = base.copy()
    with np.errstate(over="ignore"):  # the caller checks the size, and names the cause
        for _ in range(degree - 1):  # far quicker than NumPy's general power
            values *= base
    return values


@singledispatch
def minimum(first: "Tensor", second: "Tensor") -> "Tensor":
    """The lesser of two values."""
    return first.minimum(second)


minimum.register(np.ndarray, np.minimum)
