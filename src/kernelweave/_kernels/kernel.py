"""What every kernel is: a measure between two rows, and one formula of that measure."""

from collections.abc import Callable
from copy import copy
from functools import cache
from inspect import signature
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, Table, dense, entries
from kernelweave._data.sample import as_table
from kernelweave._kernels.measures import Dot, Measure
from kernelweave._kernels.operand import Operand
from kernelweave._runtime.elementwise import Number

# The mean distance between two training rows under a measure. For `Dot` it is the squared one.
MeanDistance: TypeAlias = Callable[[Measure], float]
Values = TypeVar("Values")


def identity(measure: Number, left: Number, right: Number) -> Number:
    """The formula of a kernel that is its measure."""
    return measure


class Kernel(BaseEstimator):
    """The base of all kernels.

    A subclass states its `_name`, its `_measure` and its `_formula`. The formula is a static
    function of measure(x, z), measure(x, x) and measure(z, z), and then of any of the kernel's
    parameters, by name. It uses only the operations of `_runtime/elementwise.py`, so it runs on
    the host, on a device and in `explain`. It may change its own intermediate values in place,
    which spares a device a tile each time, but never its arguments.
    """

    _name: str
    _measure: Measure = Dot()
    _formula: Callable[..., Number] = staticmethod(identity)

    # The host compiles the formula into its loops, which repays one that makes many passes. A
    # literal number in such a formula would turn float32 into float64.
    _fused = False
    # Moving every row by the same vector changes nothing, so rows may be centred for their digits.
    _shift_invariant = False
    # Zero has a meaning, so rows are never centred, and are not scaled by default.
    _on_counts = False
    _non_negative = False

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """Compute the kernel between the rows of two tables, which are not scaled.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The first table.
        Z : array-like or sparse matrix of shape (n_others, n_features), default=None
            The second table, which is X by default. A default gamma takes it for the training rows.

        Returns
        -------
        kernel : ndarray of shape (n_rows, n_others)
            The value of k(x, z) for each pair of rows.
        """
        tables = [as_table(X, "X"), as_table(X if Z is None else Z, "Z")]
        if not all(map(sparse.issparse, tables)):
            tables = [dense(table) for table in tables]
            if self._shift_invariant:
                centre = tables[1].mean(axis=0, dtype=np.float64)
                tables = [table - centre for table in tables]
        first, second = (self._checked(table) for table in tables)
        self._check()

        n_rows, width = second.shape
        shares = np.full(n_rows, 1 / n_rows)
        kernel = self._resolved(width, lambda measure: measure.mean_distance(second, shares))
        measure = kernel._measure
        left = Operand(first, measure.diag(first))
        right = Operand(second, measure.diag(second))
        return kernel._values(measure.pairs(left, right).copy(), left.diag[:, None], right.diag)

    def _checked(self, table: Table) -> Table:
        table = table.astype(np.float64)
        if self._non_negative and (entries(table) < 0).any():
            raise ValueError(f"{self!r} is defined for non-negative values only.")
        return table

    def _check(self) -> None:
        """Refuse parameters that are out of range."""

    def _resolved(self, width: int, mean_distance: MeanDistance) -> Self:
        """A copy in which every default has become a number."""
        return copy(self)

    def _parameters(self) -> tuple[float, ...]:
        """The parameters that the formula takes, in its order."""
        return tuple([getattr(self, name) for name in _parameter_names(self._formula)])

    def _values(self, measure: Values, left_diag: Values, right_diag: Values) -> Values:
        """The formula, on any kind of number. The result may be `measure` itself."""
        return cast(Values, self._formula(measure, left_diag, right_diag, *self._parameters()))

    def _magnitude(self, diag: Array) -> float:
        """How many times the rounding unit an entry can be off by, given measure(x, x)."""
        return float(np.abs(self._values(diag, diag, diag)).max())


@cache
def _parameter_names(formula: Callable[..., Number]) -> list[str]:
    return list(signature(formula).parameters)[3:]
