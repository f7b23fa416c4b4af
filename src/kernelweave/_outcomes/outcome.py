"""An outcome's part in learning: how `y` is read, what is fitted to it, and what scores mean.

Its part in reports is in `reporters/`, and `kinds.py` pairs the two.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kernelweave._arrays import Array, Index
from kernelweave._data.identity import combined_hashes
from kernelweave._outcomes.error_scale import ErrorScale
from kernelweave._solvers.base import Task
from kernelweave._solvers.losses import BaseLoss, Loss, SquaredError

MIXED_LABELS = "Unknown label type: y mixes text and other values. Use y.astype(str)."
MOST_QUANTILES = 1000
_MOST_HASHED_COLUMNS = 50  # pandas is slow to take more, so then it gets each row's bytes


@dataclass
class Targets:
    """What is to be learned from some rows: the outcome's encoded `values`, weights and groups."""

    outcome: "Outcome"
    values: Array
    weights: Array
    groups: Array | None = None

    def take(self, rows: Index) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(self.outcome, self.values[rows], self.weights[rows], groups)

    def tasks(self) -> list[Task]:
        return self.outcome.tasks(self)

    @property
    def y(self) -> Array:
        """The values as an estimator's `fit` takes them."""
        return self.outcome.decode(self.values)

    @property
    def strata(self) -> Array:
        return self.outcome.strata(self.values)

    def identities(self, rows: Array) -> Array:
        """Hashes that are equal where the `rows`' identities, the values and the groups are."""
        # Adding 0.0 makes every value a float, and gives −0.0 the bits of 0.0. NaN has many too.
        values = self.values.reshape(len(rows), -1) + 0.0
        values[np.isnan(values)] = np.inf
        if values.shape[1] > _MOST_HASHED_COLUMNS:
            columns = [np.array([row.tobytes() for row in values], object)]
        else:
            columns = list(values.T)
        if self.groups is not None:
            columns.append(self.groups)
        return combined_hashes(rows, *columns)


@dataclass
class HeldOut:
    """Scores, (n_rows, n_tasks), of some `rows` of the targets by models that did not see them."""

    targets: Targets
    scores: Array
    rows: Index | None = None

    @property
    def index(self) -> Index:
        """The rows of the targets that were scored."""
        return slice(None) if self.rows is None else self.rows

    def loss(self) -> float:
        """The outcome's loss on the rows that were scored."""
        scored = self.targets.take(self.index)
        return scored.outcome.loss(scored, self.scores)


@dataclass
class Tally:
    """The total weight of each distinct label. Those of a cluster's partitions add up."""

    labels: Array
    weights: Array
    n_rows: int
    shape: tuple[int, ...]  # of one row of y
    has_negatives: Array | bool = False  # for each numeric target
    has_values: Array | bool = False  # the same, as a target may have gaps

    @classmethod
    def of(cls, labels: Array, weights: Array, n_rows: int, shape: tuple[int, ...]) -> Self:
        distinct, codes = np.unique(labels, return_inverse=True)
        return cls(distinct, np.bincount(codes, weights), n_rows, shape)

    def __add__(self, other: Self) -> Self:
        if isinstance(self.labels[0], str) != isinstance(other.labels[0], str):
            raise ValueError(MIXED_LABELS)
        labels = np.append(self.labels, other.labels)
        weights = np.append(self.weights, other.weights)
        both = self.of(labels, weights, self.n_rows + other.n_rows, self.shape)
        both.has_negatives = self.has_negatives | other.has_negatives
        both.has_values = self.has_values | other.has_values
        return both


@dataclass
class Outcome:
    """What a model predicts. This base class is the outcome without labels, as in novelty
    detection, and each kind of `y` is a subclass.

    An outcome never changes. The steps that learn something return a new one.
    """

    # What weightings may learn from: "targets", and "classes" if those are classes.
    offers: ClassVar[frozenset[str]] = frozenset()
    # The loss for a transformer, which has none of its own, when its weighting needs a model.
    usual_loss: ClassVar[type[Loss]] = SquaredError
    # Whether least squares on it can be read as a Gaussian process.
    is_gaussian: ClassVar[bool] = False
    # Whether the driver must score the training rows for `with_training_scores`.
    needs_training_scores: ClassVar[bool] = False

    # Reading y

    def like(self, y: Any) -> Self:
        """The outcome with what only the user's own object tells, such as its columns' names."""
        return self

    def read(self, y: Any, n_rows: int) -> Array:
        """The user's y, checked, with an entry or a row for each row of X."""
        return np.zeros(n_rows)

    def tally(self, y: Array, weights: Array) -> Tally:
        """What `learn` needs to know of these rows."""
        return Tally(
            labels=np.zeros(1),
            weights=weights.sum(keepdims=True),
            n_rows=int(np.count_nonzero(weights)),
            shape=y.shape[1:],
        )

    def learn(self, tally: Tally) -> Self:
        """The outcome once it knows all the training labels."""
        return self

    def continuing(self, earlier: Self) -> Self:
        """The outcome for a batch that adds to a model with the `earlier` one."""
        return self

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        """The rows' y as numbers, with any weights that the labels bring."""
        return Targets(self, y, weights, groups)

    def encoded(self, y: Any, n_rows: int) -> Targets:
        """`read`, `tally`, `learn` and `encode`, for rows of equal weight that are all here."""
        y = self.read(y, n_rows)
        weights = np.ones(n_rows)
        learned = self.learn(self.tally(y, weights))
        return learned.encode(y, weights)

    def decode(self, values: Array) -> Array:
        """The y that these values encode."""
        return values

    # Fitting

    @property
    def n_tasks(self) -> int:
        """How many scores the model learns."""
        return 1

    def check(self, targets: Targets, loss: BaseLoss) -> None:
        """Warn of whatever in these targets will spoil a fit with this loss."""

    def for_exact_fit(self, n_rows: int) -> Self:
        """The outcome with the tasks that suit an exact fit of this many rows."""
        return self

    def tasks(self, targets: Targets) -> list[Task]:
        """The problems that a solver is given, one for each score."""
        return [Task(None, targets.values, targets.weights)]

    def of_task(self, targets: Targets, task: Task) -> Targets:
        """One task as a problem of its own."""
        return targets

    def strata(self, values: Array) -> Array:
        """Integers from 0 that samples and folds keep in proportion."""
        return np.zeros(len(values), int)

    def standardised(self, targets: Targets) -> Array | None:
        """Columns that least squares can fit, all on one scale, if there are labels."""
        return None

    def class_codes(self, values: Array) -> Array | None:
        """Each row's class as an integer from 0, if the outcome offers classes."""
        return None

    def scales(self, targets: Targets) -> Array:
        """The size of each task's scores."""
        return np.ones(self.n_tasks)

    def neutral_scores(self, targets: Targets) -> Array:
        """What a model without an intercept of its own measures each task's scores from."""
        return np.zeros(self.n_tasks)

    def tolerance_unit(self, tasks: list[Task]) -> float:
        """What `tol` is multiplied by."""
        return 1.0

    def with_training_scores(self, targets: Targets, scores: Array) -> Self:
        """The outcome with what it learns from the fitted model's scores of its training rows."""
        return self

    # Learning from held-out scores

    def loss(self, targets: Targets, scores: Array) -> float:
        """How badly held-out scores, (n_rows, n_tasks), match the targets."""
        raise ValueError("Without labels there is no held-out score to choose weights by.")

    def merit(self, targets: Targets, scores: Array) -> float:
        """How good held-out scores are, for comparing kernel weights at one strength."""
        return -self.loss(targets, scores)

    def shrinkage(self, targets: Targets, scores: Array) -> Array | None:
        """From held-out scores, a factor on each task's distance from its neutral score, if any."""
        return None

    @property
    def needs_held_out(self) -> bool:
        """Whether it learns from held-out scores even with `calibrate=False`."""
        return False

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        """The outcome as the model keeps it, with what it has learned from held-out scores."""
        return self

    @property
    def error_scale(self) -> ErrorScale | None:
        """How large an error each score expects, once it has been calibrated to give intervals."""
        return None

    def without_absent(self, targets: Targets, scores: Array) -> Array:
        """Scores in which whatever these rows lack, but a later batch may have, cannot win."""
        return scores

    # Predicting

    def offset(self, scores: Array) -> Array:
        """Scores or intercepts, with whatever calibration adds to them."""
        return scores

    def attributes(self) -> dict[str, Array | int]:
        """The estimator's fitted attributes that describe the outcome."""
        return {}

    def contrasts(self) -> dict[object, Array]:
        """What an explanation can be of, such as a class, each as a weight for every task."""
        return dict(enumerate(np.eye(self.n_tasks)))


def even_quantiles(values: Array, weights: Array, most: int = MOST_QUANTILES) -> Array:
    """Quantiles along the first axis, at equal steps. Few values come back whole, in order."""
    count = min(len(values), most)
    levels = (np.arange(count) + 0.5) / count
    return np.quantile(values, levels, axis=0, method="inverted_cdf", weights=weights)


def has_columns(y: Any) -> bool:
    """Whether the user's y is a table of two or more columns."""
    if isinstance(y, list | tuple):
        return len(y) > 0 and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def refuse_records(y: Any) -> None:
    """Refuse survival data where classes or numbers are needed."""
    dtype = getattr(y, "dtype", None)
    fields = getattr(dtype, "names", None)
    if fields:
        raise ValueError(
            f"y is a structured array with the fields {', '.join(fields)}, as survival data is, "
            f"but classes or numbers are needed here. Use MKLSurvival, or pass one field, such "
            f"as y[{fields[0]!r}]."
        )
