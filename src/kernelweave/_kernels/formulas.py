"""The kernels, each a measure between rows and a formula applied to it."""

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import exprel
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, dense, entries, reciprocal, scratch, secant
from kernelweave._checks import check_number
from kernelweave._data.sample import as_table
from kernelweave._kernels.measures import ColumnSum, Dot, Measure, Operand, Stored, UserFunction
from kernelweave._runtime import compiled


class Kernel(BaseEstimator):
    """The base of all kernels."""

    _name: str
    _measure: Measure = Dot()
    _shift_invariant: ClassVar[bool] = False
    # Zero has a meaning for these kernels, so their rows are never centred.
    _on_counts: ClassVar[bool] = False
    _non_negative: ClassVar[bool] = False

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
            shift = dense(tables[1]).mean(axis=0, dtype=np.float64) if self._shift_invariant else 0
            tables = [dense(table) - shift for table in tables]
        tables = [table.astype(np.float64) for table in tables]
        if self._non_negative and any((entries(table) < 0).any() for table in tables):
            raise ValueError(f"{self!r} is defined for non-negative values only.")
        left, right = (Operand(table, self._measure.diag(table)) for table in tables)
        self._check()

        def mean_distance() -> float:
            mean = self._measure.mean(tables[1], np.full(len(right.diag), 1 / len(right.diag)))
            return 2 * (right.diag.mean() - mean) if isinstance(self._measure, Dot) else mean

        kernel = self._resolved(tables[1].shape[1], mean_distance)
        measure = self._measure.pairs(left, right).copy()
        return kernel._values(measure, left.diag[:, None], right.diag)

    def _check(self) -> None:
        """Refuse parameters that are out of range."""

    def _resolved(self, width: int, mean_distance: Callable[[], float]) -> Self:
        """A copy in which every default has become a number."""
        return copy(self)

    def _values(self, measure: Array, left_diag: Array, right_diag: Array) -> Array:
        return measure

    def _add(
        self, out: Array, measure: Array, left: Operand, right: Operand, rows: Array, columns: Array
    ) -> None:
        """out += the kernel's values, scaled by one factor for each row and each column."""
        values = self._values(measure, left.diag[:, None], right.diag)
        compiled.tiles.add_scaled(out, values, rows, columns)

    def _times(self, measure: Array, left: Operand, right: Operand, coef: Array) -> Array:
        """The kernel's values times a vector."""
        out, (height, width) = scratch("values", measure.shape, measure.dtype), measure.shape
        out.fill(0)
        self._add(out, measure, left, right, np.ones(height, out.dtype), np.ones(width, out.dtype))
        return out @ coef

    def _secants(self, measure: Array, left_diag: Array, right_diag: Array) -> tuple[Any, Any]:
        """Slopes in the measure and in `left_diag`, which together give exactly the difference
        between each row of values and the last.
        """
        return secant(self._values(measure, left_diag, right_diag), measure), 0.0

    def _magnitude(self, diag: Array) -> float:
        """How many times the rounding unit an entry can be off by."""
        return float(np.abs(self._values(diag, diag, diag)).max())


class Linear(Kernel):
    """The linear kernel, which is the dot product.

    Its name is "linear", and its formula is::

        k(x, z) = x·z

    Examples
    --------
    >>> from kernelweave.kernels import Linear
    >>> Linear()([[1, 2], [3, 0]])
    array([[5., 3.],
           [3., 9.]])
    """

    _name = "linear"

    def _secants(self, measure: Array, left_diag: Array, right_diag: Array) -> tuple[Any, Any]:
        return 1.0, 0.0


class Polynomial(Kernel):
    """The polynomial kernel.

    Its name is "polynomial" or "poly", and its formula is::

        k(x, z) = (gamma x·z + coef0)^degree

    Parameters
    ----------
    degree : int, default=3
        The power, from 1 to 1,000.
    gamma : float or None, default=None
        The positive factor of the dot product. None is 1 / the number of columns.
    coef0 : float, default=1.0
        The constant, which gives weight to the terms of lower degree.

    Examples
    --------
    >>> from kernelweave.kernels import Polynomial
    >>> Polynomial(degree=2, gamma=1)([[1, 2]], [[3, 0]])
    array([[16.]])
    """

    _name = "polynomial"

    def __init__(self, degree: int = 3, gamma: float | None = None, coef0: float = 1.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _check(self) -> None:
        check_number("degree", self.degree, at_least=1, at_most=1000, whole=True)
        check_number("gamma", 1 if self.gamma is None else self.gamma, above=0)
        check_number("coef0", self.coef0)

    def _resolved(self, width: int, mean_distance: Callable[[], float]) -> Self:
        return type(self)(int(self.degree), float(self.gamma or 1 / width), float(self.coef0))

    def _values(self, measure: Array, left_diag: Array, right_diag: Array) -> Array:
        with np.errstate(over="ignore"):  # the caller checks the size, and names the cause
            base = self.gamma * measure + self.coef0
            values = base.copy()
            for _ in range(self.degree - 1):
                values *= base
        return values


class Cosine(Kernel):
    """The cosine of the angle between two rows.

    Its name is "cosine". It is 0 for a row of zeros, and otherwise::

        k(x, z) = x·z / (‖x‖ ‖z‖)

    Examples
    --------
    >>> from kernelweave.kernels import Cosine
    >>> Cosine()([[3, 4]], [[6, 8], [1, 0]])
    array([[1. , 0.6]])
    """

    _name = "cosine"

    def _values(self, measure: Array, left_diag: Array, right_diag: Array) -> Array:
        return measure * reciprocal(np.sqrt(left_diag)) * reciprocal(np.sqrt(right_diag))

    def _secants(self, measure: Array, left_diag: Array, right_diag: Array) -> tuple[Any, Any]:
        factors = reciprocal(np.sqrt(left_diag * right_diag))
        return _midway(factors), _midway(measure) * secant(factors, left_diag)


class Tanimoto(Kernel):
    """The Tanimoto kernel, which on flags is the Jaccard similarity.

    Its name is "tanimoto". It is 0 for two rows of zeros, and otherwise::

        k(x, z) = x·z / (‖x‖² + ‖z‖² − x·z)

    An estimator's ``scale="auto"`` leaves its columns as they are.

    Examples
    --------
    >>> from kernelweave.kernels import Tanimoto
    >>> Tanimoto()([[1, 1, 1, 0]], [[0, 1, 1, 1]])
    array([[0.5]])
    """

    _name = "tanimoto"
    _on_counts = True

    def _values(self, measure: Array, left_diag: Array, right_diag: Array) -> Array:
        return measure * reciprocal(left_diag + right_diag - measure)

    def _add(
        self, out: Array, measure: Array, left: Operand, right: Operand, rows: Array, columns: Array
    ) -> None:
        compiled.tiles.add_tanimoto(out, measure, left.diag, right.diag, rows, columns)

    def _secants(self, measure: Array, left_diag: Array, right_diag: Array) -> tuple[Any, Any]:
        union = left_diag + right_diag - measure
        slopes = _midway(measure) * secant(reciprocal(union), union)
        return _midway(reciprocal(union)) - slopes, slopes


class HistogramIntersection(Kernel):
    """The overlap of two histograms, for non-negative rows.

    Its name is "intersection" or "histogram_intersection", and its formula is::

        k(x, z) = Σ min(x_i, z_i)

    An estimator's ``scale="auto"`` leaves its columns as they are.

    Examples
    --------
    >>> from kernelweave.kernels import HistogramIntersection
    >>> HistogramIntersection()([[3, 1, 0]], [[2, 2, 5]])
    array([[3.]])
    """

    _name = "intersection"
    _measure = ColumnSum("MINIMUM")
    _on_counts = _non_negative = True


class Exponential(Kernel):
    """k(x, z) = exp(−gamma d(x, z)). By default gamma is 1 / the mean of d over training rows."""

    def __init__(self, gamma: float | None = None) -> None:
        self.gamma = gamma

    def _check(self) -> None:
        check_number("gamma", 1 if self.gamma is None else self.gamma, above=0)

    def _resolved(self, width: int, mean_distance: Callable[[], float]) -> Self:
        return type(self)(float(self.gamma or 1 / (mean_distance() or 1)))

    def _slopes(self) -> tuple[float, float]:
        """Those of the exponent in the measure, and in each row's measure with itself."""
        assert self.gamma is not None
        return -self.gamma, 0.0

    def _exponent(self, left_diag: Array, right_diag: Array) -> tuple[float, Array, Array]:
        """The exponent is slope · measure + a number for the row + one for the column."""
        slope, of_diag = self._slopes()
        return slope, of_diag * left_diag, of_diag * right_diag

    def _values(self, measure: Array, left_diag: Array, right_diag: Array) -> Array:
        slope, rows, columns = self._exponent(left_diag, right_diag)
        return np.exp(np.minimum(slope * measure + rows + columns, 0))

    def _add(
        self, out: Array, measure: Array, left: Operand, right: Operand, rows: Array, columns: Array
    ) -> None:
        compiled.tiles.add_exp(out, measure, self._slopes(), left.diag, right.diag, rows, columns)

    def _secants(self, measure: Array, left_diag: Array, right_diag: Array) -> tuple[Any, Any]:
        slope, rows, columns = self._exponent(left_diag, right_diag)
        exponents = np.minimum(slope * measure + rows + columns, 0)
        baseline = exponents[-1]
        secants = np.exp(np.maximum(exponents, baseline)) * exprel(-abs(exponents - baseline))
        return slope * secants, self._slopes()[1] * secants

    def _times(self, measure: Array, left: Operand, right: Operand, coef: Array) -> Array:
        return compiled.tiles.exp_times(measure, *self._exponent(left.diag, right.diag), coef)

    def _magnitude(self, diag: Array) -> float:
        sizes = np.abs(self._exponent(diag, diag)[1])
        # Rounding blurs only a far outlier's similarity to itself. That calls for float64 but not
        # for an error, so the largest size is capped.
        size = np.median(sizes) + min(sizes.max(), 1e9) if np.isfinite(sizes).all() else np.inf
        return 1 + float(size)


class RBF(Exponential):
    """The Gaussian kernel, or radial basis function.

    Its name is "rbf", and its formula is::

        k(x, z) = exp(−gamma ‖x − z‖²)

    Parameters
    ----------
    gamma : float or None, default=None
        A positive number; the larger it is, the narrower the kernel. None is 1 / the mean squared
        distance over pairs of training rows.

    Examples
    --------
    >>> from kernelweave.kernels import RBF
    >>> RBF(gamma=0.5)([[0, 0]], [[0, 0], [1, 1]]).round(3)
    array([[1.   , 0.368]])
    """

    _name = "rbf"
    _shift_invariant = True

    def _slopes(self) -> tuple[float, float]:
        assert self.gamma is not None
        return 2 * self.gamma, -self.gamma


class Laplacian(Exponential):
    """The Laplacian kernel, which decays with the Manhattan distance.

    Its name is "laplacian", and its formula is::

        k(x, z) = exp(−gamma ‖x − z‖₁)

    Parameters
    ----------
    gamma : float or None, default=None
        A positive number; the larger it is, the narrower the kernel. None is 1 / the mean Manhattan
        distance over pairs of training rows.

    Examples
    --------
    >>> from kernelweave.kernels import Laplacian
    >>> Laplacian(gamma=0.5)([[0, 0]], [[0, 0], [1, 3]]).round(3)
    array([[1.   , 0.135]])
    """

    _name = "laplacian"
    _measure = ColumnSum("MANHATTAN")
    _shift_invariant = True


class ChiSquared(Exponential):
    """The exponential chi-squared kernel, for non-negative rows such as histograms.

    Its name is "chi2" or "chi_squared". With 0/0 taken as 0, its formula is::

        k(x, z) = exp(−gamma Σ (x_i − z_i)² / (x_i + z_i))

    An estimator's ``scale="auto"`` leaves its columns as they are.

    Parameters
    ----------
    gamma : float or None, default=None
        A positive number; the larger it is, the narrower the kernel. None is 1 / the mean of the
        sum over pairs of training rows.

    Examples
    --------
    >>> from kernelweave.kernels import ChiSquared
    >>> ChiSquared(gamma=1)([[3, 1]], [[3, 1], [1, 1]]).round(3)
    array([[1.   , 0.368]])
    """

    _name = "chi2"
    _measure = ColumnSum("CHI_SQUARED")
    _on_counts = _non_negative = True


class Function(Kernel):
    """A user's function of two tables."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function
        self._measure = UserFunction(function)
        self._name = getattr(function, "__name__", type(function).__name__)


class Precomputed(Kernel):
    _name = "precomputed"
    _measure = Stored()


def _midway(values: Array) -> Array:
    """With these as the other factor, the product rule is exact for a finite step."""
    return (values + values[-1]) / 2


_KINDS = (Linear, Polynomial, RBF, Laplacian, Cosine, ChiSquared, HistogramIntersection, Tanimoto)
BY_NAME: dict[str, type[Kernel]] = {kind._name: kind for kind in _KINDS}
BY_NAME |= {"poly": Polynomial, "chi_squared": ChiSquared}
BY_NAME |= {"histogram_intersection": HistogramIntersection}
