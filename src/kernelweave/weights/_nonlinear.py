from typing import Any

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_number
from kernelweave.weights._alignment import sum_over_pairs
from kernelweave.weights._base import Problem, Weighting

_MOST_PRODUCTS = 32  # of each degree


class Nonlinear(Weighting):
    """Adds entrywise products of the kernels, and learns weights over all of them.

    A product of two views' kernels sees how the views interact, which no sum of them can. Of each
    degree up to `degree`, the 32 products best aligned with the labels are offered.

    Parameters
    ----------
    degree : the most kernels in one product
    weights : the weighting that then chooses; any value of an estimator's `weights` but numbers
    """

    required_labels = "targets"
    adds_products = True

    def __init__(self, degree: int = 2, weights: Any = "auto") -> None:
        self.degree = degree
        self.weights = weights

    def check_parameters(self, n_units: int) -> None:
        check_number("Nonlinear's degree", self.degree, at_least=1, at_most=10, whole=True)

    def tightest_tol(self) -> float:
        return self.weights.tightest_tol()

    def choose_products(self, problem: Problem) -> tuple[list[list[int]], Weighting]:
        """The best products of a base kernel with one of the highest degree so far."""
        parts = problem.factors
        n_bases = sum(len(part) == 1 for part in parts)
        highest = [k for k, part in enumerate(parts) if len(part) == len(parts[-1])]

        def moments(kernels: Array, ideal: Array, mass: Array) -> Array:
            left, right = kernels[highest], kernels[:n_bases]
            return np.stack([(left * (ideal * mass)) @ right.T, (left**2 * mass) @ (right**2).T])

        fits, sizes = sum_over_pairs(problem, moments)
        order = np.argsort(-fits * reciprocal(np.sqrt(sizes)), axis=None, kind="stable")
        chosen: set[tuple[int, ...]] = set()
        for left, right in zip(*np.unravel_index(order, fits.shape), strict=True):
            chosen.add(tuple(sorted([*parts[highest[left]], int(right)])))
            if len(chosen) == _MOST_PRODUCTS:
                break
        self.weights.check_parameters(len(parts) + len(chosen))
        successor = Nonlinear(self.degree - 1, self.weights) if self.degree > 2 else self.weights
        return [list(product) for product in sorted(chosen)], successor
