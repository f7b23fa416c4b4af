"""The interface of an outcome, and the outcome of an estimator that has no labels.

Everything that depends on the kind of `y` is a method here, so a new kind is a new subclass.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kernelweave._arrays import Array, Index
from kernelweave._data.identity import combined_hashes
from kernelweave._solvers.losses import Loss, SquaredError
from kernelweave._solvers.machine import Task

_MOST_QUANTILES = 1000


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
    def y(self) -> Any:
        return self.outcome.decode(self.values)

    @property
    def strata(self) -> Array:
        return self.outcome.strata(self.values)

    def identities(self, rows: Array) -> Array:
        """Hashes that are equal where the `rows`' identities, the values and the groups are."""
        groups = [] if self.groups is None else [self.groups]
        return combined_hashes(rows, *self.values.reshape(len(rows), -1).T + 0.0, *groups)


@dataclass
class HeldOut:
    """Scores, (n_rows, n_tasks), of some `rows` of the targets by models that did not see them."""

    targets: Targets
    scores: Array
    rows: Index | None = None


@dataclass
class Tally:
    """The total weight of each distinct label. Those of a cluster's partitions add up."""

    labels: Array
    weights: Array
    n_rows: int
    shape: tuple[int, ...]  # of one row of y

    @classmethod
    def of(cls, labels: Array, weights: Array, n_rows: int, shape: tuple[int, ...]) -> Self:
        distinct, codes = np.unique(labels, return_inverse=True)
        return cls(distinct, np.bincount(codes, weights), n_rows, shape)

    def __add__(self, other: Self) -> Self:
        if isinstance(self.labels[0], str) != isinstance(other.labels[0], str):
            raise ValueError(MIXED_LABELS)
        labels, weights = np.append(self.labels, other.labels), np.r_[self.weights, other.weights]
        return self.of(labels, weights, self.n_rows + other.n_rows, self.shape)


@dataclass
class Prediction:
    """An estimator's answer for some rows: encoded values, and a score for each class if any."""

    values: Array
    scores: Array
    are_probabilities: bool = False

    def take(self, rows: Index) -> Self:
        return type(self)(self.values[rows], self.scores[rows], self.are_probabilities)


MIXED_LABELS = "Unknown label type: y mixes text and other values. Use y.astype(str)."


@dataclass
class Outcome:
    """No labels, as in novelty detection."""

    # What weightings may learn from: "targets", and "classes" if those are classes.
    offers: ClassVar[frozenset[str]] = frozenset()
    usual_loss: ClassVar[type[Loss]] = SquaredError

    @property
    def has_classes(self) -> bool:
        return "classes" in self.offers

    # Reading y

    def read(self, y: Any, n_rows: int) -> Array:
        """y, checked, with an entry or a row for each row of X."""
        return np.zeros(n_rows)

    def tally(self, y: Array, weights: Array) -> Tally:
        return Tally(
            np.zeros(1), weights.sum(keepdims=True), int(np.count_nonzero(weights)), y.shape[1:]
        )

    def learn(self, tally: Tally) -> Self:
        """The outcome once it knows all the training labels."""
        return self

    def continuing(self, earlier: Any) -> Self:
        """The outcome for a batch that adds to a model with the `earlier` one."""
        return self

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        return Targets(self, y, weights, groups)

    def encoded(self, y: Any, n_rows: int) -> Targets:
        """The four steps above, for rows of equal weight that are all here."""
        y, weights = self.read(y, n_rows), np.ones(n_rows)
        return self.learn(self.tally(y, weights)).encode(y, weights)

    def decode(self, values: Array) -> Any:
        """y again."""
        return None

    # Fitting

    @property
    def n_tasks(self) -> int:
        return 1

    def check(self, targets: Targets, loss: Any) -> None:
        """Warn of whatever in these targets will spoil a fit with this loss."""

    def for_exact_fit(self, n_rows: int) -> Self:
        return self

    def tasks(self, targets: Targets) -> list[Task]:
        """One for each score that the model learns."""
        return [Task(None, targets.values, targets.weights)]

    def of_task(self, targets: Targets, task: Task) -> Targets:
        """One task as a problem of its own."""
        return targets

    def strata(self, values: Array) -> Array:
        """Integers from 0 that samples and folds keep in proportion."""
        return np.zeros(len(values), int)

    def standardised(self, targets: Targets) -> Array | None:
        """Columns that least squares can fit, all on one scale."""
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

    def loss(self, targets: Targets, scores: Array) -> float:
        """How badly held-out scores, (n_rows, n_tasks), match the targets."""
        raise ValueError("Without labels there is no held-out score to choose weights by.")

    def merit(self, targets: Targets, scores: Array) -> float:
        """For comparing kernel weights at one strength; higher is better."""
        return -self.loss(targets, scores)

    @property
    def needs_held_out(self) -> bool:
        """Whether it learns from held-out scores even with `calibrate=False`."""
        return False

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        return self

    def without_absent(self, targets: Targets, scores: Array) -> Array:
        """Scores in which whatever these rows lack, but a later batch may have, cannot win."""
        return scores

    # Predicting and scoring

    def offset(self, scores: Array) -> Array:
        """Scores or intercepts, with whatever calibration adds to them."""
        return scores

    def attributes(self) -> dict[str, Any]:
        """The estimator's fitted attributes that describe the outcome."""
        return {}

    def contrasts(self) -> dict[Any, Array]:
        """What an explanation can be of, such as a class, each as a weight for every task."""
        return dict(enumerate(np.eye(self.n_tasks)))

    def association(self, column: int) -> str:
        """What follows "up" or "down" for a feature that goes with a column of `standardised`."""
        return ""

    def predicted_by(self, estimator: Any, X: Any) -> Prediction:
        """Through the estimator's public methods."""
        return Prediction(estimator.predict(X), estimator.decision_function(X))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        """A prediction as the columns of a table."""
        return {"prediction": prediction.values, "score": prediction.scores}


@dataclass
class Supervised(Outcome):
    """An outcome that `evaluate` can score."""

    # Scores that a fold gives wrongly if it lacks a stratum.
    need_every_stratum: ClassVar[tuple[str, ...]] = ()
    independence_test: ClassVar[str]

    def one_target(self, y: Any) -> Any:
        if np.ndim(y) == 2 and np.shape(y)[1] != 1:
            raise ValueError(f"evaluate takes one target, but y is {np.shape(y)}. Pass one column.")
        return np.ravel(y) if np.ndim(y) == 2 else y

    def label_columns(self, values: Array) -> dict[str, Array]:
        return {"label": self.decode(values)}

    def can_learn(self, values: Array) -> bool:
        return len(np.unique(values)) > 1

    def for_scoring(self, values: Array, positive: Any) -> Self:
        """With what its metrics need to know of all the rows, and the class that they detect."""
        if positive is not None:
            raise ValueError("positive names one of two classes, and this task has none.")
        return self

    def chance(self, values: Array) -> dict[str, float]:
        """Some metrics of the best model that ignores X. The first is the keenest test."""
        raise NotImplementedError

    def fairer_metric(self, values: Array) -> str | None:
        """What to lead with, if the first metric would flatter a model of these values."""
        return None

    def evidence(self, truth: Array, metric: str) -> float:
        """The most independent rows that a share, such as accuracy, can be worth."""
        return len(truth)

    def guess(self, values: Array, n_rows: int) -> Prediction:
        """The best prediction from these training values alone."""
        raise NotImplementedError

    def metrics(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        """By name, with the default one first."""
        raise NotImplementedError

    def gains(self, truth: Array, prediction: Prediction) -> Array:
        """Each row's part in the default metric, which is their mean; NaN if it is no mean."""
        return np.full(len(truth), np.nan)

    def independence(self, values: Array, categories: Array) -> float:
        """The p-value of a test that the values do not depend on these categories."""
        raise NotImplementedError


def even_quantiles(values: Array, weights: Array) -> Array:
    """Along the first axis, at equal steps: the values themselves in order, if they are few."""
    count = min(len(values), _MOST_QUANTILES)
    levels = (np.arange(count) + 0.5) / count
    return np.quantile(values, levels, 0, method="inverted_cdf", weights=weights)


def refuse_records(y: Any) -> None:
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        raise ValueError(
            f"y is a structured array with the fields {', '.join(fields)}, as survival data is, "
            f"but classes or numbers are needed here. Use MKLSurvival, or pass one field, such "
            f"as y[{fields[0]!r}]."
        )
