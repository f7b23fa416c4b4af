"""Weights by a search over a grid of mixes."""

from itertools import combinations
from math import comb

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave.weights._base import Problem, Weighting

_MOST_POINTS = 5000


class Grid(Weighting):
    """The MKMED paper's search: every mix whose weights are multiples of `step` and sum to 1.

    Its name is "grid". Each mix is judged, together with each c, by its held-out score on the
    training rows. The kernels that ``kernels="auto"`` chose for one view count as one, and share
    its weight equally.

    Parameters
    ----------
    step : float, default=0.1
        The spacing of the weights, which must divide 1. A grid of more than 5,000 mixes is refused.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", c=4, weights=kw.weights.Grid(step=0.5))
    >>> model.fit(X, y).view_weights_
    {'sepal': 0.5, 'petal': 0.5}
    """

    required_labels = "targets"

    def __init__(self, step: float = 0.1) -> None:
        self.step = step

    @property
    def _phrase(self) -> str:
        return f"chosen by held-out score on a grid with steps of {self.step:g}"

    def check_parameters(self, n_units: int) -> None:
        check_number("Grid's step", self.step, at_least=1e-6, at_most=1)
        parts = round(1 / self.step)
        if abs(parts * self.step - 1) > 1e-6:
            raise ValueError(
                f"Grid's step must divide 1, as 0.1 and 0.25 do; {self.step} does not."
            )
        points = comb(parts + n_units - 1, parts)
        if points > _MOST_POINTS:
            count = f"{points:,}" if points < 10**15 else "more than 10^15"
            raise ValueError(
                f"A grid of step {self.step} over {n_units} kernels has {count} points, and the "
                f"limit is {_MOST_POINTS:,}. Use a larger step, weights='auto' or LpNorm()."
            )

    def learn(self, problem: Problem) -> Array:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        weights : ndarray of shape (n_kernels,)
            The mix with the best held-out score. A tie goes to the most even one.
        """
        units = problem.units
        units = units[units @ problem.varying > 0]  # weight on a constant would only rescale c
        self.check_parameters(len(units))
        points = _simplex_points(len(units), parts=round(1 / self.step))
        problem.gram.keep()
        scores = np.array([problem.held_out_score(point @ units) for point in points])
        best = points[scores >= scores.max() - 1e-12]
        most_even = best[np.argmin((best**2).sum(axis=1))]
        return most_even @ units


def _simplex_points(n_units: int, parts: int) -> Array:
    """Every way to share some equal parts of 1 among the units, by stars and bars."""
    slots = parts + n_units - 1
    counts = [np.diff([-1, *bars, slots]) - 1 for bars in combinations(range(slots), n_units - 1)]
    return np.array(counts) / parts
