"""Classification: one label for each row, out of two or more."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from kernelweave._arrays import Array
from kernelweave._checks import check_number, listing, warn
from kernelweave._data.by_row import NO_WEIGHT
from kernelweave._outcomes.calibration import Calibrator
from kernelweave._outcomes.labels import class_factors, read_labels
from kernelweave._outcomes.multiclass import Reduction, reduction_for
from kernelweave._outcomes.outcome import HeldOut, Outcome, Tally, Targets
from kernelweave._solvers.base import Task
from kernelweave._solvers.losses import MED

_MOST_CLASSES = 10_000
_IS_IT_AN_ID = "Is it a sample ID, or a regression target?"
# Pairs of classes are much the faster on many rows, unless there are very many pairs.
_PAIRWISE_ROWS = 4000
_PAIRWISE_CLASSES = 30


@dataclass
class Classes(Outcome):
    """Class labels, encoded as positions in `labels`, which are sorted."""

    offers = frozenset({"targets", "classes"})
    usual_loss = MED
    fewest: ClassVar[int] = 2

    labels: Array = field(default_factory=lambda: np.empty(0))
    multiclass: str = "ovr"
    # Probabilities are the softmax of this times the logits. It is None without calibration.
    sharpness: float | None = None
    # These are added to the tasks' scores, and give the classes their prior.
    offsets: Array | None = None
    # With two classes, quantiles of each one's held-out scores, at equal steps.
    margins: list[Array] | None = None

    # The rest matter during a fit only.
    learns_offsets: bool = False
    class_weight: Any = None  # as the user gave it
    factors: Array | None = None  # what `class_weight` multiplies each class's rows by

    @property
    def reduction(self) -> Reduction:
        return reduction_for(self.multiclass, len(self.labels))

    # Reading y

    def read(self, y: Any, n_rows: int) -> Array:
        return read_labels(y, n_rows)

    def tally(self, y: Array, weights: Array) -> Tally:
        tally = Tally.of(y, weights, n_rows=int(np.count_nonzero(weights)), shape=())
        _check_count(tally.labels)  # before a partition sends its millions of IDs anywhere
        return tally

    def by_name(self, y: Any) -> Any:
        """Other rows' y. It has one column, so there is nothing to put in order."""
        return y

    def declared(self, classes: Any, known: Array | None) -> Self:
        """The outcome for `partial_fit`, which is told the `classes`.

        `known` are those of the model so far.
        """
        if classes is not None:
            labels = np.unique(read_labels(classes, len(classes)))
        elif known is not None:
            labels = known
        else:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if known is not None and labels.tolist() != known.tolist():
            raise ValueError(
                f"classes is {listing(labels, 20)}, but the model has {listing(known, 20)}. "
                "Clone the estimator to start afresh."
            )
        if len(labels) < 2:
            raise ValueError("classes has only one class, and a classifier needs at least two.")
        _check_count(labels)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs the counts of all rows, which partial_fit never "
                "has. Pass a dict, for example from sklearn.utils.compute_class_weight."
            )
        factors = class_factors(self.class_weight, labels, np.ones(len(labels)))
        return replace(self, labels=labels, factors=factors)

    def learn(self, tally: Tally) -> Self:
        if len(self.labels):  # they were declared
            unknown = tally.labels[self.codes(tally.labels) < 0]
            if len(unknown):
                raise ValueError(
                    f"y has the labels {listing(unknown)}, which are not among the "
                    f"classes {listing(self.labels, 20)}."
                )
            return self
        _check_count(tally.labels)
        factors = class_factors(self.class_weight, tally.labels, tally.weights)
        has_weight = factors * tally.weights > 0
        if not has_weight.any():
            raise ValueError(NO_WEIGHT)
        labels = tally.labels[has_weight]
        if len(labels) < self.fewest:
            raise ValueError(
                f"y has only one class ({listing(labels)}) among its rows of nonzero weight, and a "
                "classifier needs at least two. For novelty detection, use MKLOneClass."
            )
        if tally.n_rows > 20 and len(labels) > tally.n_rows / 2:
            warn(f"y has {len(labels)} unique classes in {tally.n_rows} rows. {_IS_IT_AN_ID}")
        return replace(self, labels=labels, factors=factors[has_weight])

    def continuing(self, earlier: Outcome) -> Self:
        if not isinstance(earlier, Classes):
            raise ValueError("partial_fit cannot go on from a fit of several labels for each row.")
        return replace(
            self,
            multiclass=earlier.multiclass,
            sharpness=earlier.sharpness,
            offsets=earlier.offsets,
            margins=earlier.margins,
        )

    def codes(self, y: Array) -> Array:
        """Positions in `labels`, and −1 for any other label."""
        known = {label: code for code, label in enumerate(self.labels.tolist())}
        positions, distinct = pd.factorize(y)
        codes = np.array([known.get(label, -1) for label in distinct.tolist()], int)
        return codes[positions]

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        assert self.factors is not None
        codes = self.codes(y)
        factors = np.where(codes >= 0, self.factors[codes], 0)
        return Targets(self, codes, weights * factors, groups)

    def decode(self, values: Array) -> Array:
        return self.labels[values]

    # Fitting

    @property
    def n_tasks(self) -> int:
        return self.reduction.n_tasks

    def for_exact_fit(self, n_rows: int) -> Self:
        pairs_are_faster = n_rows > _PAIRWISE_ROWS and len(self.labels) <= _PAIRWISE_CLASSES
        if self.multiclass == "auto" and pairs_are_faster:
            return replace(self, multiclass="ovo")
        return self

    def tasks(self, targets: Targets) -> list[Task]:
        return self.reduction.tasks(targets.values, targets.weights)

    def of_task(self, targets: Targets, task: Task) -> Targets:
        two_classes = replace(self, labels=np.arange(2))
        codes = (task.target > 0).astype(int)
        return replace(targets.take(task.index), outcome=two_classes, values=codes)

    def strata(self, values: Array) -> Array:
        return values

    @property
    def indicated(self) -> Array:
        """The codes of the classes that `standardised` has a column for."""
        if len(self.labels) == 2:
            return np.array([1])  # one column says it all
        return np.arange(len(self.labels))

    def standardised(self, targets: Targets) -> Array:
        return (targets.values[:, None] == self.indicated).astype(np.float64)

    def class_codes(self, values: Array) -> Array:
        return values

    # Learning from held-out scores

    def loss(self, targets: Targets, scores: Array) -> float:
        held_out = HeldOut(targets, scores)
        return Calibrator.of(held_out, self.reduction, self.learns_offsets).log_loss()

    def merit(self, targets: Targets, scores: Array) -> float:
        # The log loss is blind to the size of margins, which is all that tells two mixes apart
        # once both separate the classes.
        hinge_losses = []
        for column, task in enumerate(self.tasks(targets)):
            margins = task.target * scores[task.index, column]
            hinge_losses.append(np.average(np.maximum(1 - margins, 0), weights=task.weights))
        return -self.loss(targets, scores) - float(np.mean(hinge_losses)) / 2

    @property
    def needs_held_out(self) -> bool:
        return self.learns_offsets

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        sharpness = self.sharpness
        offsets = self.offsets
        margins = self.margins
        if held_out is not None:
            calibrator = Calibrator.of(held_out, self.reduction, self.learns_offsets)
            sharpness, offsets = calibrator.sharpness_and_offsets()
            margins = calibrator.margins()
        if not calibrate:
            return type(self)(self.labels, self.multiclass, offsets=offsets)
        return type(self)(self.labels, self.multiclass, sharpness, offsets, margins)

    def without_absent(self, targets: Targets, scores: Array) -> Array:
        return self.reduction.without_absent(targets.values, scores)

    # Predicting

    def offset(self, scores: Array) -> Array:
        return scores if self.offsets is None else scores + self.offsets

    def attributes(self) -> dict[str, Array | int]:
        return {"classes_": self.labels}

    def contrasts(self) -> dict[object, Array]:
        return dict(zip(self.labels.tolist(), self.reduction.contrasts(), strict=True))

    def decision(self, scores: Array) -> Array:
        """What `decision_function` returns: (n_rows,) for two classes, else (n_rows, n_classes)."""
        return self.reduction.decision(scores)

    def winners(self, scores: Array) -> Array:
        """The code of each row's predicted class."""
        return self.reduction.winners(scores)

    def predictions(self, scores: Array, threshold: float | None) -> Array:
        """The winners' labels. Or of two classes, the second from this probability on."""
        if threshold is None:
            return self.decode(self.winners(scores))
        if len(self.labels) != 2:
            raise ValueError(f"A threshold needs two classes, and there are {len(self.labels)}.")
        return self.decode((self.probabilities(scores)[:, 1] >= threshold).astype(int))

    def probabilities(self, scores: Array) -> Array:
        if self.sharpness is None:
            raise ValueError("This model was fitted with calibrate=False; fit it again.")
        reduction = self.reduction
        values = softmax(self.sharpness * reduction.logits(scores), axis=1)
        # Rounding can tie two classes that the scores tell apart.
        winners = reduction.winners(scores)
        tied = np.flatnonzero(values.argmax(axis=1) != winners)
        values[tied, winners[tied]] = np.nextafter(values[tied].max(axis=1), 1)
        return values

    def recall_for(self, target: Any, positive: int = 1) -> tuple[int, float]:
        """A sensitivity or a specificity, as a class's code and the share of it to be found."""
        names = list(target) if isinstance(target, Mapping) else None
        if names not in (["sensitivity"], ["specificity"]):
            raise ValueError(
                f"The threshold's target is {target!r}, but must be either a sensitivity or a "
                "specificity, as in sensitivity=0.9."
            )
        (name,) = target
        check_number(name, target[name], above=0, at_most=1)
        code = positive if name == "sensitivity" else 1 - positive
        return code, target[name]

    def threshold_for(self, target: dict[str, float]) -> float:
        """The probability of the second class that meets a sensitivity or a specificity."""
        return self.threshold(*self.recall_for(target))

    def threshold(self, code: int, recall: float) -> float:
        """The probability of the second class at which this share of class `code` is found."""
        if self.margins is None:
            raise ValueError(
                "A threshold needs held-out scores of two classes. This model has more classes, or "
                "was fitted with calibrate=False, on too few rows, or by an earlier release."
            )
        ascending = self.margins[code]
        hardest_first = ascending if code == 1 else ascending[::-1]
        # As in conformal prediction, a new row is as likely to fall in any gap between these.
        n_missed = int((1 - recall) * (len(hardest_first) + 1) + 1e-9)
        if n_missed == 0:
            warn(
                f"The held-out rows of class {listing(self.labels[[code]])} are too few to promise "
                f"that {recall:.1%} of it is found. The threshold finds all {len(hardest_first)}."
            )
        score = hardest_first[max(n_missed, 1) - 1]
        scores = self.offset(np.array([[score]]))
        return float(self.probabilities(scores)[0, 1])


def _check_count(labels: Array) -> None:
    if len(labels) > _MOST_CLASSES:
        raise ValueError(
            f"y has {len(labels):,} classes, and the limit is {_MOST_CLASSES:,}. {_IS_IT_AN_ID}"
        )
