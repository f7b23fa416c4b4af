"""The built-in kernels. `kernel.py` says what a kernel states."""

from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._kernels.column_sums import ChiSquaredDistance, Manhattan, Overlap
from kernelweave._kernels.kernel import Kernel, MeanDistance
from kernelweave._kernels.measures import Stored
from kernelweave._runtime.elementwise import Number, capped_exp, inverse_root, power, quotient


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

    _phrase = "linear"
    _name = "linear"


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

    _phrase = "polynomial"
    _name = "polynomial"

    def __init__(self, degree: int = 3, gamma: float | None = None, coef0: float = 1.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _check(self) -> None:
        check_number("degree", self.degree, at_least=1, at_most=1000, whole=True)
        if self.gamma is not None:
            check_number("gamma", self.gamma, above=0)
        check_number("coef0", self.coef0)

    def _resolved(self, width: int, mean_distance: MeanDistance) -> Self:
        gamma = 1 / width if self.gamma is None else self.gamma
        return type(self)(int(self.degree), float(gamma), float(self.coef0))

    @staticmethod
    def _formula(
        dot: Number, left: Number, right: Number, degree: int, gamma: float, coef0: float
    ) -> Number:
        base = gamma * dot
        base += coef0
        return power(base, degree)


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

    _phrase = "cosine"
    _name = "cosine"

    @staticmethod
    def _formula(dot: Number, left: Number, right: Number) -> Number:
        return dot * inverse_root(left) * inverse_root(right)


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

    _phrase = "Tanimoto"
    _name = "tanimoto"
    _on_counts = True
    _fused = True

    @staticmethod
    def _formula(dot: Number, left: Number, right: Number) -> Number:
        return quotient(dot, left + right - dot)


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

    _phrase = "histogram intersection"
    _name = "intersection"
    _measure = Overlap()
    _on_counts = True
    _non_negative = True


class BrayCurtis(Kernel):
    """One less the Bray-Curtis dissimilarity, for non-negative rows such as abundances.

    Its name is "braycurtis" or "bray_curtis". It is 0 for two rows of zeros, and otherwise::

        k(x, z) = 1 − Σ |x_i − z_i| / Σ (x_i + z_i)

    An estimator's ``scale="auto"`` leaves its columns as they are.

    Examples
    --------
    >>> from kernelweave.kernels import BrayCurtis
    >>> BrayCurtis()([[3, 1, 0]], [[2, 2, 4]])
    array([[0.5]])
    """

    _phrase = "Bray-Curtis"
    _name = "braycurtis"
    _measure = Overlap()
    _on_counts = True
    _non_negative = True
    _fused = True

    @staticmethod
    def _formula(overlap: Number, left: Number, right: Number) -> Number:
        return quotient(overlap + overlap, left + right)


class Exponential(Kernel):
    """k(x, z) = exp(−gamma d(x, z)). By default gamma is 1 / the mean of d over training rows."""

    _fused = True

    def __init__(self, gamma: float | None = None) -> None:
        self.gamma = gamma

    def _check(self) -> None:
        if self.gamma is not None:
            check_number("gamma", self.gamma, above=0)

    def _resolved(self, width: int, mean_distance: MeanDistance) -> Self:
        if self.gamma is not None:
            return type(self)(float(self.gamma))
        distance = mean_distance(self._measure) or 1  # 0 if the rows are all equal
        return type(self)(float(1 / distance))

    @staticmethod
    def _formula(distance: Number, left: Number, right: Number, gamma: float) -> Number:
        return capped_exp(-gamma * distance)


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

    _phrase = "Gaussian"
    _name = "rbf"
    _shift_invariant = True

    @staticmethod
    def _formula(dot: Number, left: Number, right: Number, gamma: float) -> Number:
        # ‖x − z‖² = ‖x‖² + ‖z‖² − 2 x·z
        exponent = (gamma + gamma) * dot
        exponent -= gamma * left
        exponent -= gamma * right
        return capped_exp(exponent)

    def _magnitude(self, diag: Array) -> float:
        """The terms that cancel in the exponent set the rounding, and not the kernel's values."""
        assert self.gamma is not None
        sizes = np.abs(self.gamma * diag)
        if not np.isfinite(sizes).all():
            return np.inf
        # Rounding blurs only a far outlier's similarity to itself. That calls for float64 but not
        # for an error, so the largest size is capped.
        return 1 + float(np.median(sizes) + min(sizes.max(), 1e9))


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

    _phrase = "Laplacian"
    _name = "laplacian"
    _measure = Manhattan()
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

    _phrase = "chi-squared"
    _name = "chi2"
    _measure = ChiSquaredDistance()
    _on_counts = True
    _non_negative = True


class Precomputed(Kernel):
    """A kernel whose values the user gave in place of X."""

    _phrase = "precomputed"
    _name = "precomputed"
    _measure = Stored()


# The names that `kernels` and the command line take.
_KINDS = (
    *(Linear, Polynomial, RBF, Laplacian, Cosine),
    *(ChiSquared, HistogramIntersection, Tanimoto, BrayCurtis),
)
_OTHER_NAMES: dict[str, type[Kernel]] = {
    "poly": Polynomial,
    "chi_squared": ChiSquared,
    "bray_curtis": BrayCurtis,
    "histogram_intersection": HistogramIntersection,
}
BY_NAME = {kind._name: kind for kind in _KINDS} | _OTHER_NAMES
