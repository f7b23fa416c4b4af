from itertools import combinations
from math import comb

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave.weights._base import Problem, Weighting

_MOST_POINTS = 5000


class Grid(Weighting):
    """The MKMED paper's search: every mix whose weights are multiples of `step` and sum to 1.

    Each is judged, together with each c, by its held-out score on the training rows. The kernels
    that ``kernels="auto"`` chose for one view count as one, and share its weight equally.
    """

    required_labels = "targets"

    def __init__(self, step: float = 0.1) -> None:
        self.step = step

    def check_parameters(self, n_units: int) -> None:
        check_number("Grid's step", self.step, at_least=1e-6, at_most=1)
        parts = round(1 / self.step)
        if abs(parts * self.step - 1) > 1e-6:
            raise ValueError(
                f"Grid's step must divide 1, as 0.1 and 0.25 do; {self.step} does not."
            )
        if (points := comb(parts + n_units - 1, parts)) > _MOST_POINTS:
            count = f"{points:,}" if points < 10**15 else "more than 10^15"
            raise ValueError(
                f"A grid of step {self.step} over {n_units} kernels has {count} points, and the "
                f"limit is {_MOST_POINTS:,}. Use a larger step, weights='auto' or LpNorm()."
            )

    def learn(self, problem: Problem) -> Array:
        units = problem.units
        units = units[units @ problem.varying > 0]  # weight on a constant would only rescale c
        self.check_parameters(len(units))
        parts, slots = round(1 / self.step), round(1 / self.step) + len(units) - 1
        bars = combinations(range(slots), len(units) - 1)
        points = np.array([np.diff([-1, *cuts, slots]) - 1 for cuts in bars]) / parts
        problem.gram.keep()
        scores = np.array([problem.held_out_score(point @ units) for point in points])
        best = points[scores >= scores.max() - 1e-12]
        return best[np.argmin((best**2).sum(axis=1))] @ units  # ties go to the most even mix
