"""How the size of a regression's errors follows its prediction, and what else enlarges them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, reciprocal

_ROWS_PER_KNOT = 40
_MOST_KNOTS = 15
_PRIOR_ROWS = 10  # each knot also counts this many rows of the mean error
# A left-out row pulls its own prediction away from its target. Among rows that are alike, the
# held-out predictions therefore sort the errors, which a window of this many errors cannot see.
_NARROWEST_WINDOW = 0.25
_LEAST_SIZE = 0.02  # of the mean error


@dataclass
class ErrorScale:
    """The mean absolute error, `sizes`, at some predictions, `knots`: (n_knots, n_targets) each.

    `deviations` are the targets' standard deviations, the errors of a model that knows nothing.
    """

    knots: Array
    sizes: Array
    deviations: Array

    @classmethod
    def blank(cls, n_rows: int, deviations: Array) -> Self:
        """The scale with as many knots as these rows can fill, before it has learned any."""
        shape = (int(np.clip(n_rows // _ROWS_PER_KNOT, 1, _MOST_KNOTS)), len(deviations))
        return cls(np.zeros(shape), np.zeros(shape), deviations)

    def learn(self, columns: Array, predictions: Array, errors: Array, weights: Array) -> Self:
        """Fill in some targets' columns, and return the scale of those alone.

        It is a running mean of held-out absolute errors, over about two knots' share of the rows.
        """
        levels = np.linspace(0, 1, 2 * len(self.knots) + 1)
        steps = np.quantile(predictions, levels, axis=0, method="inverted_cdf", weights=weights)
        shares = weights / weights.mean()
        mean_error = np.average(errors, axis=0, weights=weights)

        knots = []
        sizes = []
        for low, middle, high in zip(steps[:-1:2], steps[1::2], steps[2::2], strict=True):
            reach = np.minimum(middle - low, high - middle)  # the tails are far longer outwards
            window = np.maximum(2 * reach, _NARROWEST_WINDOW * mean_error)
            near = np.exp(-(((predictions - middle) * reciprocal(window)) ** 2) / 2)
            total = shares @ (near * errors) + _PRIOR_ROWS * mean_error
            knots.append(middle)
            sizes.append(total / (shares @ near + _PRIOR_ROWS))
        self.knots[:, columns] = knots
        self.sizes[:, columns] = np.maximum(sizes, _LEAST_SIZE * mean_error)
        return type(self)(self.knots[:, columns], self.sizes[:, columns], self.deviations[columns])

    def __call__(self, predictions: Array) -> Array:
        """The size of the error that each prediction should expect."""
        by_target = map(np.interp, predictions.T, self.knots.T, self.sizes.T)
        return np.column_stack(list(by_target))

    def mean_squares(self, relative_errors: Array) -> Array:
        """Each target's mean squared error, given even quantiles of its errors over this scale."""
        return (relative_errors**2).mean(axis=0) * (self.sizes**2).mean(axis=0)


@dataclass
class Departure:
    """How some new rows differ from the held-out rows. The default is that they do not.

    `stretch` multiplies a row's error scale. `remoteness` is its squared distance beyond the
    training rows, where 1 is that between two of those. `later` is the variance that its date
    adds, in squares of the error scale, and `missing` the variance that the views which it lacks
    would have explained. Each broadcasts to (n_rows, n_targets).
    """

    stretch: Array | float = 1.0
    remoteness: Array | float = 0.0
    later: Array | float = 0.0
    missing: Array | float = 0.0

    def added_deviation(self, sizes: Array, deviations: Array) -> Array:
        """What missing views add, with the greater of distance and date: late rows are remote."""
        # A smooth function's error grows as the squared distance, up to the target's deviation.
        remote = np.minimum(self.remoteness, np.sqrt(self.remoteness)) * deviations
        return np.hypot(np.maximum(remote, sizes * np.sqrt(self.later)), np.sqrt(self.missing))
