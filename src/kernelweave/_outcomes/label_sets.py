"""Classification with several labels for each row, each of which is a task of two classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from kernelweave._arrays import Array, dense, reciprocal
from kernelweave._checks import check_length, listing
from kernelweave._data.by_row import unmasked
from kernelweave._data.frames import as_pandas
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.outcome import HeldOut, Outcome, Tally, Targets
from kernelweave._solvers.base import Task
from kernelweave._solvers.losses import MED

_LEAST_PROBABILITY = 1e-15


@dataclass
class LabelSets(Outcome):
    """Which of the `labels` each row has, encoded as (n_rows, n_labels) of 0 and 1."""

    offers = frozenset({"targets"})
    usual_loss = MED

    labels: Array = field(default_factory=lambda: np.empty(0))
    marks: Array = field(default_factory=lambda: np.arange(2))  # 0 and 1, in the type that y had
    # A label's log odds are its score times this. It is None without calibration.
    sharpness: Array | None = None
    offsets: Array | None = None  # are added to the scores, and give the labels their prior

    # The rest matter during a fit only.
    learns_offsets: bool = False
    class_weight: Any = None  # as the user gave it
    shares: Array | None = None  # of the rows' weight, that each label has

    # Reading y

    def like(self, y: Any) -> Self:
        y = as_pandas(y)
        labels = np.asarray(y.columns) if hasattr(y, "columns") else np.arange(np.shape(y)[1])
        if len(pd.unique(labels)) < len(labels):
            raise ValueError(f"The columns of y need distinct names, not {listing(labels, 20)}.")
        dtype = np.asarray(y[:1]).dtype if isinstance(y, list | tuple) else _common_type(y)
        return replace(self, labels=labels, marks=np.arange(2).astype(dtype))

    def by_name(self, y: Any) -> Any:
        """Other rows' y, with its columns in the order of the labels if both have names."""
        y = as_pandas(y)
        labels = self.labels.tolist()
        if not isinstance(y, pd.DataFrame) or labels == list(range(len(labels))):
            return y
        if set(y.columns) != set(labels):
            raise ValueError(
                f"The test set has the labels {listing(y.columns, 20)}, but the training set "
                f"{listing(labels, 20)}."
            )
        return y[labels]

    def read(self, y: Any, n_rows: int) -> Array:
        y = as_pandas(y)
        table = pd.DataFrame(dense(y) if sparse.issparse(y) else unmasked(y))
        check_length(table, n_rows, "y")
        if table.shape[1] != len(self.labels):
            raise ValueError(f"y has {table.shape[1]} labels, and not {len(self.labels)}.")
        is_mark = table.isin([0, 1]).to_numpy(bool)
        if not is_mark.all():
            row, column = np.argwhere(~is_mark)[0]
            raise ValueError(
                "A y of several columns says which labels each row has, and must hold only 0 and "
                f"1, but row {row} has {listing([table.iat[row, column]])} for the label "
                f"{listing(self.labels[[column]])}. For numbers, use MKLRegressor; for several "
                "columns of classes, use scikit-learn's MultiOutputClassifier."
            )
        return table.to_numpy(np.int8)

    def tally(self, y: Array, weights: Array) -> Tally:
        """The weight of all the rows, and then of those with each label."""
        totals = np.append(weights.sum(), weights @ y)
        return Tally(np.arange(len(totals)), totals, int(np.count_nonzero(weights)), y.shape[1:])

    def learn(self, tally: Tally) -> Self:
        if self.class_weight is not None and str(self.class_weight) != "balanced":
            raise ValueError(
                "With several labels for each row, class_weight must be None or 'balanced', not "
                f"{self.class_weight!r}."
            )
        shares = tally.weights[1:] / tally.weights[0]
        if np.isin(shares.round(12), [0, 1]).all():
            raise ValueError("Every row of y has the same labels, so there is nothing to learn.")
        return replace(self, shares=shares)

    def decode(self, values: Array) -> Array:
        return self.marks[values]

    # Fitting

    @property
    def n_tasks(self) -> int:
        return len(self.labels)

    def tasks(self, targets: Targets) -> list[Task]:
        tasks = []
        for label, marks in enumerate(targets.values.T):
            weights = targets.weights
            if self.class_weight is not None:
                assert self.shares is not None
                share = self.shares[label]
                weights = weights * reciprocal(2 * np.array([1 - share, share]))[marks]
            tasks.append(Task(None, 2.0 * marks - 1, weights))
        return tasks

    def of_task(self, targets: Targets, task: Task) -> Targets:
        two_classes = Classes(np.arange(2), learns_offsets=self.learns_offsets)
        return Targets(two_classes, (task.target > 0).astype(int), task.weights, targets.groups)

    def _by_label(self, targets: Targets) -> Iterator[tuple[int, Targets]]:
        """Each label that some of these rows have and some lack, as two classes."""
        for label, task in enumerate(self.tasks(targets)):
            if np.ptp(task.target):
                yield label, self.of_task(targets, task)

    def strata(self, values: Array) -> Array:
        """The place of each row's rarest label, from the rarest on. Rows with none come last."""
        assert self.shares is not None
        rarest_first = values[:, np.argsort(self.shares, kind="stable")]
        return np.column_stack([rarest_first, np.ones(len(values))]).argmax(axis=1)

    def standardised(self, targets: Targets) -> Array:
        return targets.values.astype(np.float64)

    # Learning from held-out scores

    def loss(self, targets: Targets, scores: Array) -> float:
        by_label = self._by_label(targets)
        return sum(own.outcome.loss(own, scores[:, [k]]) for k, own in by_label) / self.n_tasks

    def merit(self, targets: Targets, scores: Array) -> float:
        by_label = self._by_label(targets)
        return sum(own.outcome.merit(own, scores[:, [k]]) for k, own in by_label) / self.n_tasks

    @property
    def needs_held_out(self) -> bool:
        return self.learns_offsets

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        kept = type(self)(self.labels, self.marks)
        if held_out is None:
            return kept
        # A label that never varies scores ±1, and gets the odds of Laplace's rule of succession.
        sharpness = np.full(self.n_tasks, np.log(len(held_out.targets.values) + 1))
        offsets = np.zeros(self.n_tasks)
        for label, own in self._by_label(held_out.targets):
            scores = HeldOut(own, held_out.scores[:, [label]], held_out.rows)
            classes = own.outcome.calibrated(scores, calibrate=True)
            assert isinstance(classes, Classes)
            sharpness[label] = classes.sharpness
            (offsets[label],) = classes.offset(np.zeros(1))
        return replace(kept, sharpness=sharpness if calibrate else None, offsets=offsets)

    # Predicting

    def offset(self, scores: Array) -> Array:
        return scores if self.offsets is None else scores + self.offsets

    def attributes(self) -> dict[str, Array | int]:
        return {"classes_": self.labels}

    def contrasts(self) -> dict[object, Array]:
        return dict(zip(self.labels.tolist(), np.eye(self.n_tasks), strict=True))

    def decision(self, scores: Array) -> Array:
        return scores

    def predictions(self, scores: Array, threshold: float | None) -> Array:
        """The labels with a positive score, or else with at least this probability."""
        has_label = scores > 0 if threshold is None else self.probabilities(scores) >= threshold
        return self.decode(has_label.astype(int))

    def probabilities(self, scores: Array) -> Array:
        if self.sharpness is None:
            raise ValueError("This model was fitted with calibrate=False; fit it again.")
        return expit(self.sharpness * scores).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)

    def threshold_for(self, target: dict[str, float]) -> NoReturn:
        raise ValueError("threshold_for needs two classes, and not several labels for each row.")


def _common_type(y: Any) -> np.dtype:
    """The type of a table's entries, if NumPy has it and it is one for numbers."""
    dtypes = set(y.dtypes) if hasattr(y, "dtypes") else {y.dtype}
    first = dtypes.pop()
    is_plain = not dtypes and isinstance(first, np.dtype) and first.kind in "biuf"
    return first if is_plain else np.dtype(int)
