"""A formula's exact change from a baseline row, divided between its arguments.

This is forward differentiation with secants in place of slopes, which is DeepLIFT's rescale rule.
Every array has a row for each row that is explained, and then one for the baseline.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from kernelweave._arrays import Array, reciprocal, secant
from kernelweave._runtime.elementwise import capped_exp, divide_into, inverse_root, minimum, power


@dataclass
class Change:
    """Values that depend on a row x, with secants in measure(x, z) and in measure(x, x):

    values − values[-1] = in_measure Δmeasure(x, z) + in_diag Δmeasure(x, x)
    """

    values: Array
    in_measure: Array | float = 0.0
    in_diag: Array | float = 0.0

    def __add__(self, other: "Change | float") -> "Change":
        if not isinstance(other, Change):
            return Change(self.values + other, self.in_measure, self.in_diag)
        return Change(
            self.values + other.values,
            self.in_measure + other.in_measure,
            self.in_diag + other.in_diag,
        )

    def __mul__(self, other: "Change | float") -> "Change":
        if not isinstance(other, Change):
            return self.then(self.values * other, other)
        # With each factor taken midway to the baseline, the product rule is exact for a step.
        mine = (self.values + self.values[-1]) / 2
        theirs = (other.values + other.values[-1]) / 2
        return Change(
            self.values * other.values,
            self.in_measure * theirs + other.in_measure * mine,
            self.in_diag * theirs + other.in_diag * mine,
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Change":
        return self * -1.0

    def __sub__(self, other: "Change | float") -> "Change":
        return self + -other

    def __rsub__(self, other: float) -> "Change":
        return -self + other

    def __abs__(self) -> "Change":
        return self.through(np.abs)

    def then(self, values: Array, secants: Array | float) -> "Change":
        """The chain rule, for a function with these values and these secants."""
        return Change(values, secants * self.in_measure, secants * self.in_diag)

    def through(self, function: Callable[[Array], Array]) -> "Change":
        values = function(self.values)
        return self.then(values, secant(values, self.values))


@capped_exp.register
def _(exponent: Change) -> Change:
    capped = np.minimum(exponent.values, 0)
    baseline = capped[-1]
    # A difference of two exponentials would lose its digits where they are close.
    secants = np.exp(np.maximum(capped, baseline)) * exprel(-np.abs(capped - baseline))
    return exponent.then(np.exp(capped), secants)


@inverse_root.register
def _(value: Change) -> Change:
    return value.through(inverse_root)


@divide_into.register
def _(denominator: Change, numerator: Change | float) -> Change:
    return numerator * denominator.through(reciprocal)


@power.register
def _(base: Change, degree: int) -> Change:
    return base.through(lambda values: power(values, degree))


@minimum.register
def _(first: Change, second: Change) -> Change:
    return (first + second - abs(first - second)) * 0.5
