"""What every kernel is: a measure between two rows, and one formula of that measure.

Sums, products and multiples are here too, as every kernel's operators make them.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache
from inspect import signature
from numbers import Real
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, Table, dense, entries
from kernelweave._checks import check_number
from kernelweave._data.sample import as_table
from kernelweave._kernels.measures import Dot, Measure, Secants, UserFunction
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.secants import Change
from kernelweave._phrases import phrase_of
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
        self._check()
        return self._between(X, X if Z is None else Z)

    def __add__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Sum(self, other)
        return Sum(self, Function(other)) if is_function(other) else NotImplemented

    def __radd__(self, other: Any) -> "Kernel":
        if isinstance(other, int) and other == 0:  # which sum() starts from
            return self
        return Sum(Function(other), self) if is_function(other) else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        if isinstance(other, Real):
            return Multiple(float(other), self)
        return Product(self, Function(other)) if is_function(other) else NotImplemented

    __rmul__ = __mul__

    def _between(self, X: Any, Z: Any) -> Array:
        tables = [as_table(X, "X"), as_table(Z, "Z")]
        if not all(map(sparse.issparse, tables)):
            tables = [dense(table) for table in tables]
            if self._shift_invariant:
                centre = tables[1].mean(axis=0, dtype=np.float64)
                tables = [table - centre for table in tables]
        first, second = (self._checked(table) for table in tables)
        n_rows, width = second.shape
        shares = np.full(n_rows, 1 / n_rows)
        kernel = self._resolved(width, lambda measure: measure.mean_distance(second, shares))
        return kernel._tile(first, second)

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

    def _on_cells(self, cells: Array, weights: Array, view: str) -> "Kernel":
        """As `_resolved`, from the training rows of a view whose cells stay as they are."""
        raise ValueError(
            f"View {view!r} hands its cells to a Similarity or a function, but {self!r} needs "
            "scaled numbers. Give it a view of its own, which may have the same columns."
        )

    def _mapped(self, change: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        """The kernel with each of its leaves changed."""
        return change(self)

    def _operand(self, table: Table) -> Operand:
        if self._formula is identity:  # which needs no diagonal, and a function's is costly
            return Operand(table, np.zeros(table.shape[0]))
        return Operand(table, self._measure.diag(table))

    def _tile(self, first: Table, second: Table) -> Array:
        """Its values between two tables of float64 or of cells, in a new array."""
        left = self._operand(first)
        right = self._operand(second)
        return self._values(self._measure.pairs(left, right).copy(), left.diag[:, None], right.diag)

    def _diagonal(self, table: Table) -> Array:
        diag = self._measure.diag(table)
        return self._values(diag, diag, diag)

    def _secants(self, measure: Array, rows: Operand, centres: Operand, factor: Array) -> Secants:
        """Those of Σ_t factor[:, t] k(x, z_t), given the measure between rows and centres."""
        change = self._values(
            Change(measure, in_measure=1.0),
            Change(rows.diag[:, None], in_diag=1.0),
            Change(centres.diag[None]),
        )
        return Secants(factor * change.in_measure, (factor * change.in_diag).sum(axis=1))

    def _column_parts(self, first: Table, second: Table, factor: Array) -> Array:
        """Each column's part in the change of that sum from the baseline, which is the last row."""
        rows = self._operand(first)
        centres = self._operand(second)
        secants = self._secants(self._measure.pairs(rows, centres).copy(), rows, centres, factor)
        return dense(self._measure.column_parts(rows, centres, secants, None))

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


def leaves_of(kernel: Kernel) -> list[Kernel]:
    """The kernels that one is made of by + and *, or else itself."""
    if not isinstance(kernel, Compound):
        return [kernel]
    return [leaf for part in kernel._parts().values() for leaf in leaves_of(part)]


def is_function(value: object) -> bool:
    """Whether a user gave this as a kernel function."""
    return callable(value) and not isinstance(value, type | Kernel)


class Function(Kernel):
    """A user's function of two tables."""

    def __init__(self, function: Callable[[Table, Table], Any]) -> None:
        self.function = function
        self._measure = UserFunction(function)
        self._name = getattr(function, "__name__", type(function).__name__)

    def __repr__(self) -> str:
        return self._name

    @property
    def _phrase(self) -> str:
        return f"user-defined ({self._name})"

    def _on_cells(self, cells: Array, weights: Array, view: str) -> Kernel:
        return self


class Compound(Kernel):
    """One kernel made of others, which all see the same rows. Its `_tile` is its measure."""

    def _parts(self) -> dict[str, Kernel]:
        """The kernels among its parameters, by name."""
        return dict(vars(self))

    def _written(self, word: Callable[[Kernel], str]) -> str:
        """Its formula, with this word for each leaf."""
        raise NotImplementedError

    def _combined(self, value: Callable[[Kernel], Array]) -> Array:
        """Its formula, of this value for each part."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._written(repr)

    @property
    def _name(self) -> str:  # type: ignore[override]
        # With spaces, it would be the name of a product across views.
        return self._written(lambda leaf: leaf._name).replace(" ", "")

    @property
    def _measure(self) -> Measure:  # type: ignore[override]
        return _Whole(self)

    @property
    def _shift_invariant(self) -> bool:  # type: ignore[override]
        return all(leaf._shift_invariant for leaf in leaves_of(self))

    @property
    def _on_counts(self) -> bool:  # type: ignore[override]
        return any(leaf._on_counts for leaf in leaves_of(self))

    @property
    def _non_negative(self) -> bool:  # type: ignore[override]
        return any(leaf._non_negative for leaf in leaves_of(self))

    def _check(self) -> None:
        for name, part in self._parts().items():
            if not isinstance(part, Kernel):
                raise ValueError(f"{name} must be a kernel object, such as RBF(), not {part!r}.")
            part._check()

    def _mapped(self, change: Callable[[Kernel], Kernel]) -> Self:
        parts = {name: part._mapped(change) for name, part in self._parts().items()}
        return copy(self).set_params(**parts)

    def _resolved(self, width: int, mean_distance: MeanDistance) -> Self:
        return self._mapped(lambda leaf: leaf._resolved(width, mean_distance))

    def _between(self, X: Any, Z: Any) -> Array:
        return self._combined(lambda part: part._between(X, Z))

    def _tile(self, first: Table, second: Table) -> Array:
        return self._combined(lambda part: part._tile(first, second))

    def _diagonal(self, table: Table) -> Array:
        return self._combined(lambda part: part._diagonal(table))


def _term(kernel: Kernel, word: Callable[[Kernel], str]) -> str:
    return kernel._written(word) if isinstance(kernel, Compound) else word(kernel)


def _factor(kernel: Kernel, word: Callable[[Kernel], str]) -> str:
    return f"({_term(kernel, word)})" if isinstance(kernel, Sum) else _term(kernel, word)


@dataclass(eq=False, repr=False)
class Sum(Compound):
    """k(x, z) = k1(x, z) + k2(x, z)"""

    k1: Kernel
    k2: Kernel

    @property
    def _phrase(self) -> str:
        return f"({self._written(phrase_of)})"

    def _written(self, word: Callable[[Kernel], str]) -> str:
        return f"{_term(self.k1, word)} + {_term(self.k2, word)}"

    def _combined(self, value: Callable[[Kernel], Array]) -> Array:
        return value(self.k1) + value(self.k2)

    def _column_parts(self, first: Table, second: Table, factor: Array) -> Array:
        return self._combined(lambda part: part._column_parts(first, second, factor))


@dataclass(eq=False, repr=False)
class Product(Compound):
    """k(x, z) = k1(x, z) k2(x, z)"""

    k1: Kernel
    k2: Kernel
    _phrase = Sum._phrase

    def _written(self, word: Callable[[Kernel], str]) -> str:
        return f"{_factor(self.k1, word)} * {_factor(self.k2, word)}"

    def _combined(self, value: Callable[[Kernel], Array]) -> Array:
        return value(self.k1) * value(self.k2)

    def _column_parts(self, first: Table, second: Table, factor: Array) -> Array:
        # With the other kernel taken midway to the baseline, the product rule is exact for a step.
        def through(own: Kernel, other: Kernel) -> Array:
            values = other._tile(first, second)
            return own._column_parts(first, second, factor * (values + values[-1]) / 2)

        return through(self.k1, self.k2) + through(self.k2, self.k1)


@dataclass(eq=False, repr=False)
class Multiple(Compound):
    """k(x, z) = factor kernel(x, z)"""

    factor: float
    kernel: Kernel
    _phrase = Sum._phrase

    def _parts(self) -> dict[str, Kernel]:
        return {"kernel": self.kernel}

    def _check(self) -> None:
        check_number("factor", self.factor, above=0)
        super()._check()

    def _written(self, word: Callable[[Kernel], str]) -> str:
        return f"{self.factor:g} * {_factor(self.kernel, word)}"

    def _combined(self, value: Callable[[Kernel], Array]) -> Array:
        return self.factor * value(self.kernel)

    def _column_parts(self, first: Table, second: Table, factor: Array) -> Array:
        return self._combined(lambda part: part._column_parts(first, second, factor))


@dataclass(frozen=True)
class _Whole(Measure):
    """The values of a compound kernel. They are made in float64, as its parts are not centred."""

    kernel: Compound

    def pairs(self, left: Operand, right: Operand) -> Array:
        tile = self.kernel._tile(_widened(left.table), _widened(right.table))
        return tile.astype(left.diag.dtype, copy=False)

    def diag(self, values: Table) -> Array:
        return self.kernel._diagonal(_widened(values))

    def cost(self, product_cost: float, dense_width: int) -> float:
        return sum(leaf._measure.cost(product_cost, dense_width) for leaf in leaves_of(self.kernel))

    def column_parts(
        self, rows: Operand, centres: Operand, secants: Secants, shift: Array | None
    ) -> Array:
        return self.kernel._column_parts(rows.table, centres.table, secants.in_measure)


def _widened(table: Table) -> Table:
    return table.astype(np.float64) if table.dtype == np.float32 else table
