"""Weights, and products of kernels, chosen by their centred alignment with the labels."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_number
from kernelweave._phrases import phrase_of
from kernelweave.weights._base import Problem, Weighting, summing_to_one

_MOST_PRODUCTS = 32  # of each degree


class Alignment(Weighting):
    """The mix that is most aligned with the labels (Cortes, Mohri and Rostamizadeh 2012).

    Its name is "alignment". With centred kernels it solves the following, and rescales v to sum to
    1::

        min  v'Mv − 2v'r      v ≥ 0,  M_kl = <K_k, K_l>,  r_k = <K_k, yy'>

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", weights=kw.weights.Alignment())
    >>> model.fit(X, y).weights_.round(1)
    array([0., 1.])
    """

    _phrase = "learned by centred alignment with the targets (Cortes et al., 2012)"
    uses_model = False
    on_sample = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        weights : ndarray of shape (n_kernels,)
            The weights, which sum to 1.
        """

        def moments(kernels: Array, ideal: Array, mass: Array) -> Array:
            rows = np.vstack([kernels, ideal]) * np.sqrt(mass)
            return rows @ rows.T

        sums = sum_over_pairs(problem, moments)
        lengths = np.sqrt(sums.diagonal()[:-1])
        scales = np.where(problem.varying, reciprocal(lengths), 0)
        overlaps = sums[:-1, :-1] * scales * scales[:, None]
        fits = sums[-1, :-1] * scales
        # Through a square root of M, this is non-negative least squares.
        values, vectors = np.linalg.eigh(overlaps)
        kept = values > 1e-13 * values[-1]
        if not kept.any():
            return summing_to_one(scales)
        roots = np.sqrt(values[kept])
        vectors = vectors[:, kept]
        mix, _ = nnls((vectors * roots).T, fits @ vectors / roots, maxiter=100 * len(fits))
        return summing_to_one(mix * scales)


def sum_over_pairs(problem: Problem, term: Callable[[Array, Array, Array], Array]) -> Array:
    """The sum over tiles of term(centred kernels, centred yy', weight of each pair of rows).

    The tiles come flattened: (n_kernels, n_pairs), (n_pairs,) and (n_pairs,).
    """
    assert problem.targets is not None
    share = problem.row_weights / problem.row_weights.sum()
    targets = problem.targets - share @ problem.targets
    means = problem.gram.times(share[:, None])[:, :, 0]
    means -= (means @ share)[:, None] / 2

    def on_tile(stack: Array, rows: slice, columns: slice) -> Array:
        centred = stack - means[:, rows, None]
        centred -= means[:, None, columns]
        ideal = targets[rows] @ targets[columns].T
        mass = np.outer(share[rows], share[columns])
        return term(centred.reshape(len(stack), -1), ideal.ravel(), mass.ravel())

    return problem.gram.total(on_tile)


class Nonlinear(Weighting):
    """Adds entrywise products of the kernels, and learns weights over all of them.

    Its name is "nonlinear". A product of two views' kernels sees how the views interact, which no
    sum of them can. Of each degree up to `degree`, the 32 products best aligned with the labels are
    offered.

    Parameters
    ----------
    degree : int, default=2
        The most kernels in one product, from 1 to 10.
    weights : str or Weighting, default="auto"
        The weighting that then chooses among the kernels and their products. It may be any value of
        an estimator's `weights` but numbers or another `Nonlinear`.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", weights=kw.weights.Nonlinear(degree=2))
    >>> len(model.fit(X, y).weights_)  # two kernels, their squares and their product
    5
    """

    required_labels = "targets"
    adds_products = True

    def __init__(self, degree: int = 2, weights: str | Weighting = "auto") -> None:
        self.degree = degree
        self.weights = weights

    @property
    def _phrase(self) -> str:
        return f"{phrase_of(self._inner)}, with products of up to {self.degree} kernels added"

    @property
    def _inner(self) -> Weighting:
        assert isinstance(self.weights, Weighting), "A fit resolves a name before it starts."
        return self.weights

    def check_parameters(self, n_units: int) -> None:
        check_number("Nonlinear's degree", self.degree, at_least=1, at_most=10, whole=True)

    def tightest_tol(self) -> float:
        return self._inner.tightest_tol()

    def choose_products(self, problem: Problem) -> tuple[list[list[int]], Weighting]:
        """Choose the best products of a base kernel with one of the highest degree so far.

        Parameters
        ----------
        problem : Problem
            The kernels so far, and the labels.

        Returns
        -------
        products : list of list of int
            The positions of the base kernels in each new product.
        successor : Weighting
            The weighting that takes over once they are added.
        """
        parts = problem.factors
        n_bases = sum(len(part) == 1 for part in parts)
        highest = [k for k, part in enumerate(parts) if len(part) == len(parts[-1])]

        def moments(kernels: Array, ideal: Array, mass: Array) -> Array:
            left = kernels[highest]
            right = kernels[:n_bases]
            fits = (left * (ideal * mass)) @ right.T
            sizes = (left**2 * mass) @ (right**2).T
            return np.stack([fits, sizes])

        fits, sizes = sum_over_pairs(problem, moments)
        order = np.argsort(-fits * reciprocal(np.sqrt(sizes)), axis=None, kind="stable")
        chosen: set[tuple[int, ...]] = set()
        for left, right in zip(*np.unravel_index(order, fits.shape), strict=True):
            chosen.add(tuple(sorted([*parts[highest[left]], int(right)])))
            if len(chosen) == _MOST_PRODUCTS:
                break
        self._inner.check_parameters(len(parts) + len(chosen))
        successor = Nonlinear(self.degree - 1, self.weights) if self.degree > 2 else self._inner
        return [list(product) for product in sorted(chosen)], successor
