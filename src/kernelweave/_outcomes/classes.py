"""Classification: many classes as binary tasks, and the tasks' scores as one for each class."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from kernelweave._arrays import Array
from kernelweave._checks import check_number, listing, warn
from kernelweave._data.by_row import NO_WEIGHT
from kernelweave._outcomes.labels import class_factors, read_labels
from kernelweave._outcomes.outcome import (
    HeldOut,
    Prediction,
    Supervised,
    Tally,
    Targets,
    even_quantiles,
)
from kernelweave._outcomes.ranking import area_under_roc, average_precision
from kernelweave._solvers.losses import MED
from kernelweave._solvers.machine import Task
from kernelweave._solvers.softmax import Softmax, credible_sharpness, effective_rows, fit_softmax

_MOST_CLASSES, _MOST_OFFSETS = 10_000, 300
_UNEQUAL = 1.5  # the ratio of class sizes past which accuracy flatters
_PAIRWISE_STEPS = 5  # as pairs' logits are not linear in their offsets
# Pairs of classes are much the faster on many rows, unless there are very many pairs.
_PAIRWISE_ROWS, _PAIRWISE_CLASSES = 4000, 30


@dataclass
class Classes(Supervised):
    """Values are positions in `labels`, which are sorted.

    With `multiclass="ovo"` there is a task for each pair (0, 1), (0, 2), ..., (1, 2), ..., whose
    score is positive for its second class. Otherwise each class stands against the rest.
    Probabilities are the softmax of `sharpness` times the logits; it is None without calibration.
    `offsets` are added to the tasks' scores, and give the classes their prior. With two classes,
    `margins` holds quantiles of each one's held-out scores, at equal steps.
    """

    offers = frozenset({"targets", "classes"})
    usual_loss = MED
    independence_test = "chi-squared"
    need_every_stratum = ("balanced_accuracy", "macro_f1", "auc")
    fewest: ClassVar[int] = 2
    labels: Array = field(default_factory=lambda: np.empty(0))
    multiclass: str = "ovr"
    sharpness: float | None = None
    offsets: Array | None = None
    margins: list[Array] | None = None
    # These matter during a fit or an evaluation only.
    positive: int = 1
    learns_offsets: bool = False
    class_weight: Any = None
    factors: Array | None = None

    def read(self, y: Any, n_rows: int) -> Array:
        return read_labels(y, n_rows)

    def tally(self, y: Array, weights: Array) -> Tally:
        tally = Tally.of(y, weights, int(np.count_nonzero(weights)), ())
        _check_count(tally.labels)  # before a partition sends its millions of IDs anywhere
        return tally

    def declared(self, labels: Any, known: Array | None) -> Self:
        """For `partial_fit`, which is told the classes; `known` are those of the model so far."""
        if labels is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        labels = known if labels is None else np.unique(read_labels(labels, len(labels)))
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
            if (unknown := self.codes(tally.labels) < 0).any():
                raise ValueError(
                    f"y has the labels {listing(tally.labels[unknown])}, which are not among the "
                    f"classes {listing(self.labels, 20)}."
                )
            return self
        _check_count(tally.labels)
        factors = class_factors(self.class_weight, tally.labels, tally.weights)
        if not (kept := factors * tally.weights > 0).any():
            raise ValueError(NO_WEIGHT)
        labels = tally.labels[kept]
        if len(labels) < self.fewest:
            raise ValueError(
                f"y has only one class ({listing(labels)}) among its rows of nonzero weight, and a "
                "classifier needs at least two. For novelty detection, use MKLOneClass."
            )
        if tally.n_rows > 20 and len(labels) > tally.n_rows / 2:
            warn(f"y has {len(labels)} unique classes in {tally.n_rows} rows. {_IS_IT_AN_ID}")
        return replace(self, labels=labels, factors=factors[kept])

    def continuing(self, earlier: Self) -> Self:
        kept = "multiclass", "sharpness", "offsets", "margins"
        return replace(self, **{name: getattr(earlier, name) for name in kept})

    def codes(self, y: Array) -> Array:
        """Positions in `labels`, and −1 for any other label."""
        known = {label: code for code, label in enumerate(self.labels.tolist())}
        positions, distinct = pd.factorize(y)
        return np.array([known.get(label, -1) for label in distinct.tolist()], int)[positions]

    def encode(self, y: Array, weights: Array, groups: Array | None = None) -> Targets:
        assert self.factors is not None
        codes = self.codes(y)
        return Targets(self, codes, weights * np.append(self.factors, 0)[codes], groups)

    def decode(self, values: Array) -> Array:
        return self.labels[values]

    def for_exact_fit(self, n_rows: int) -> Self:
        many = n_rows > _PAIRWISE_ROWS and len(self.labels) <= _PAIRWISE_CLASSES
        return replace(self, multiclass="ovo") if self.multiclass == "auto" and many else self

    @property
    def _is_pairwise(self) -> bool:
        return self.multiclass == "ovo" and len(self.labels) > 2

    @property
    def n_tasks(self) -> int:
        count = len(self.labels)
        return count * (count - 1) // 2 if self._is_pairwise or count == 2 else count

    def tasks(self, targets: Targets) -> list[Task]:
        codes, weights, count = targets.values, targets.weights, len(self.labels)
        if not self._is_pairwise:
            return [Task(None, 2.0 * (codes == k) - 1, weights) for k in range(count == 2, count)]
        tasks = []
        for first, second in zip(*np.triu_indices(count, 1), strict=True):
            rows = np.flatnonzero((codes == first) | (codes == second))
            tasks.append(Task(rows, 2.0 * (codes[rows] == second) - 1, weights[rows]))
        return tasks

    def of_task(self, targets: Targets, task: Task) -> Targets:
        codes = (task.target > 0).astype(int)
        return replace(
            targets.take(task.index), outcome=replace(self, labels=np.arange(2)), values=codes
        )

    def strata(self, values: Array) -> Array:
        return values

    def standardised(self, targets: Targets) -> Array:
        count = len(self.labels)  # with two classes, one column says it all
        return (targets.values[:, None] == np.arange(int(count == 2), count)).astype(np.float64)

    def loss(self, targets: Targets, scores: Array) -> float:
        scores, seen, codes, weights = self._scored(HeldOut(targets, scores))
        with_offsets = self._has_offsets(seen)
        return fit_softmax(self._logits(scores)[:, seen], codes, weights, with_offsets).loss

    def merit(self, targets: Targets, scores: Array) -> float:
        # The log loss is blind to the size of margins, which is all that tells two mixes apart
        # once both separate the classes.
        hinge = [
            np.average(np.maximum(1 - task.target * scores[task.index, k], 0), weights=task.weights)
            for k, task in enumerate(self.tasks(targets))
        ]
        return -self.loss(targets, scores) - float(np.mean(hinge)) / 2

    @property
    def needs_held_out(self) -> bool:
        return self.learns_offsets

    def calibrated(self, held_out: HeldOut | None, calibrate: bool) -> Self:
        sharpness, offsets, margins = self.sharpness, self.offsets, self.margins
        if held_out is not None:
            (sharpness, offsets), margins = self._calibration(held_out), self._margins_of(held_out)
        sharpness, margins = (sharpness, margins) if calibrate else (None, None)
        return type(self)(self.labels, self.multiclass, sharpness, offsets, margins)

    def _margins_of(self, held_out: HeldOut) -> list[Array] | None:
        scores, _, codes, weights = self._scored(held_out)
        if len(self.labels) != 2 or len(np.unique(codes)) != 2:
            return None
        return [even_quantiles(scores[codes == k, 0], weights[codes == k]) for k in (0, 1)]

    def recall_for(self, target: Any) -> tuple[int, float]:
        """A sensitivity or a specificity, as a class's code and the share of it to be found."""
        names = list(target) if isinstance(target, Mapping) else None
        if names not in (["sensitivity"], ["specificity"]):
            raise ValueError(
                f"The threshold's target is {target!r}, but must be either a sensitivity or a "
                "specificity, as in sensitivity=0.9."
            )
        ((name, share),) = target.items()
        check_number(name, share, above=0, at_most=1)
        return self.positive ^ (name == "specificity"), share

    def threshold(self, code: int, recall: float) -> float:
        """The probability of the second class at which this share of class `code` is found."""
        if self.margins is None:
            raise ValueError(
                "A threshold needs held-out scores of two classes. This model has more classes, or "
                "was fitted with calibrate=False, on too few rows, or by an earlier release."
            )
        hardest_first = self.margins[code][:: 2 * code - 1]
        # As in conformal prediction, a new row is as likely to fall in any gap between these.
        missed = int((1 - recall) * (len(hardest_first) + 1) + 1e-9)
        if not missed:
            warn(
                f"The held-out rows of class {listing(self.labels[[code]])} are too few to promise "
                f"that {recall:.1%} of it is found. The threshold finds all {len(hardest_first)}."
            )
        score = self.offset(hardest_first[[max(missed, 1) - 1], None])
        return float(self.probabilities(score)[0, 1])

    def _has_offsets(self, seen: Array) -> bool:
        return self.learns_offsets and len(seen) <= _MOST_OFFSETS

    def _scored(self, held_out: HeldOut) -> tuple[Array, Array, Array, Array]:
        """The scores that count, the classes seen, and the rows' codes among those and weights."""
        targets, count = held_out.targets, len(self.labels)
        rows = slice(None) if held_out.rows is None else held_out.rows
        units = np.arange(len(targets.values)) if targets.groups is None else targets.groups
        # Holding out a class's only row or group leaves a model that cannot know the class.
        units_by_class = np.bincount(np.unique(units * count + targets.values) % count)
        known = (units_by_class[targets.values] > 1)[rows]
        # partial_fit may be told of classes that have not come yet.
        seen, codes = np.unique(targets.values, return_inverse=True)
        return held_out.scores[known], seen, codes[rows][known], targets.weights[rows][known]

    def _calibration(self, held_out: HeldOut) -> tuple[float, Array | None]:
        """The sharpness, and the tasks' offsets."""
        scores, seen, codes, weights = self._scored(held_out)

        def fit(offsets: Array | float, with_offsets: bool, most: float = np.inf) -> Softmax:
            logits = self._logits(scores + offsets)[:, seen]
            return fit_softmax(logits, codes, weights, with_offsets, most)

        plain = fit(0, False)
        if not (self._has_offsets(seen) and len(codes)):
            return plain.sharpness, None
        free = fit(0, True)
        if (most := credible_sharpness(free, codes, weights)) < np.inf:
            plain, free = fit(0, False, most), fit(0, True, most)
            most = free.sharpness
        # Offsets that explain no more than chance would are shrunk away, as by James and Stein.
        likelihood_ratio = 2 * effective_rows(weights) * (plain.loss - free.loss)
        kept = max(1 - (len(seen) - 1) / likelihood_ratio, 0) if likelihood_ratio > 0 else 0
        sharpness = kept * free.sharpness + (1 - kept) * plain.sharpness
        offsets, by_class = np.zeros(self.n_tasks), np.zeros(len(self.labels))
        for step in range(_PAIRWISE_STEPS if self._is_pairwise and kept else 1):
            free = fit(offsets, True, most) if step else free
            shift = free.offsets - free.offsets.mean()
            by_class[seen] = shift * (1 / free.sharpness if step else kept / sharpness)
            offsets += self._by_task(by_class)
        return fit(offsets, False, most).sharpness, offsets

    def _by_task(self, shifts: Array) -> Array:
        """What moves the classes' logits by about these amounts."""
        if not self._is_pairwise:
            return np.diff(shifts) if len(shifts) == 2 else shifts
        first, second = np.triu_indices(len(shifts), 1)
        return (shifts[second] - shifts[first]) / 2  # a pair's margin enters both their logits

    def without_absent(self, targets: Targets, scores: Array) -> Array:
        if self._is_pairwise or scores.shape[1] == 1:
            return scores
        seen = np.isin(np.arange(scores.shape[1]), targets.values)
        return np.where(seen, scores, min(scores[:, seen].max(axis=1).min(), -1) - 1)

    def offset(self, scores: Array) -> Array:
        return scores if self.offsets is None else scores + self.offsets

    def decision(self, scores: Array) -> Array:
        """(n,) for two classes, else (n, n_classes): pairs vote, and ties break as in SVC."""
        if not self._is_pairwise:
            return scores[:, 0] if len(self.labels) == 2 else scores
        votes, sums = np.empty((2, len(scores), len(self.labels)))
        for code, margins in enumerate(self._margins(scores)):
            votes[:, code], sums[:, code] = (margins > 0).sum(axis=1), margins.sum(axis=1)
        return votes + sums / (3 * (np.abs(sums) + 1))

    def winners(self, scores: Array) -> Array:
        decision = self.decision(scores)
        return (decision > 0).astype(int) if decision.ndim == 1 else decision.argmax(axis=1)

    def probabilities(self, scores: Array) -> Array:
        if self.sharpness is None:
            raise ValueError("This model was fitted with calibrate=False; fit it again.")
        values = softmax(self.sharpness * self._logits(scores), axis=1)
        # Rounding can tie two classes that the scores tell apart.
        winners = self.winners(scores)
        tied = np.flatnonzero(values.argmax(axis=1) != winners)
        values[tied, winners[tied]] = np.nextafter(values[tied].max(axis=1), 1)
        return values

    def _logits(self, scores: Array) -> Array:
        """(n, n_classes), largest for the class that wins, and fit for a softmax."""
        if not self._is_pairwise:
            return scores * [-0.5, 0.5] if len(self.labels) == 2 else scores
        # Votes are too coarse; a class's worst margin says how near it came to losing.
        logits = np.column_stack([margins.min(axis=1) for margins in self._margins(scores)])
        rows, winners = np.arange(len(scores)), self.winners(scores)
        overruled = logits.argmax(axis=1) != winners
        logits[rows[overruled], winners[overruled]] = logits[overruled].max(axis=1) + 1e-6
        return logits

    def _margins(self, scores: Array) -> Iterator[Array]:
        """For each class in turn, its scores against each of the others."""
        first, second = np.triu_indices(len(self.labels), 1)
        for code in range(len(self.labels)):
            yield np.hstack([scores[:, second == code], -scores[:, first == code]])

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.labels}

    def contrasts(self) -> dict[Any, Array]:
        """Where pairs of classes vote, a class's mean margin over the others stands for it."""
        logits = np.eye(self.n_tasks)
        if self._is_pairwise:
            logits = np.column_stack([margins.mean(axis=1) for margins in self._margins(logits)])
        by_class = [[-1.0], [1.0]] if len(self.labels) == 2 else logits.T
        return dict(zip(self.labels.tolist(), np.array(by_class), strict=True))

    def association(self, column: int) -> str:
        return f" in {self.labels[column + (len(self.labels) == 2)]}"

    def predicted_by(self, estimator: Any, X: Any) -> Prediction:
        """The estimator may know only some of the classes, and need not be one of ours."""
        if are_probabilities := hasattr(estimator, "predict_proba"):
            known = estimator.predict_proba(X)
        elif not hasattr(estimator, "decision_function"):
            known = estimator.predict(X)[:, None] == estimator.classes_
        elif (known := estimator.decision_function(X)).ndim == 1:
            known = np.column_stack([-known, known])
        scores = np.full((len(known), len(self.labels)), 0.0 if are_probabilities else -np.inf)
        scores[:, self.codes(np.asarray(estimator.classes_))] = known
        if hasattr(estimator, "view_weights_"):  # ours predict the class of the highest score
            return Prediction(scores.argmax(axis=1), scores, are_probabilities)
        return Prediction(self.codes(estimator.predict(X)), scores, are_probabilities)

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        names = [f"p({label})" for label in self.labels if prediction.are_probabilities]
        probabilities = dict(zip(names, prediction.scores.T, strict=False))
        return {"prediction": self.labels[prediction.values], **probabilities}

    def code_of(self, label: Any) -> int:
        """The label may be given as text, as at the command line."""
        for code, known in enumerate(self.labels.tolist()):
            if label == known or str(label) == str(known):
                return code
        raise ValueError(f"There is no class {label!r}, only {listing(self.labels, 20)}.")

    def for_scoring(self, values: Array, positive: Any) -> Self:
        if positive is not None and len(self.labels) > 2:
            raise ValueError(f"positive names one of two classes; there are {len(self.labels)}.")
        return self if positive is None else replace(self, positive=self.code_of(positive))

    def chance(self, values: Array) -> dict[str, float]:
        sizes = np.unique(values, return_counts=True)[1]
        accuracy = sizes.max() / len(values)
        return {"auc": 0.5, "accuracy": accuracy, "balanced_accuracy": 1 / len(sizes)}

    def fairer_metric(self, values: Array) -> str | None:
        sizes = np.unique(values, return_counts=True)[1]
        return "balanced_accuracy" if sizes.max() > _UNEQUAL * sizes.min() else None

    def evidence(self, truth: Array, metric: str) -> float:
        sizes, detected = np.unique(truth, return_counts=True)[1], np.sum(truth == self.positive)
        counts = {"accuracy": len(truth), "specificity": len(truth) - detected}
        counts |= dict.fromkeys(("sensitivity", "precision", "average_precision"), detected)
        return counts.get(metric, len(sizes) ** 2 / (1 / sizes).sum())

    def guess(self, values: Array, n_rows: int) -> Prediction:
        shares = np.bincount(values, minlength=len(self.labels)) / len(values)
        return Prediction(np.full(n_rows, shares.argmax()), np.tile(shares, (n_rows, 1)), True)

    def metrics(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        hits, actual, claimed = (
            np.bincount(codes, minlength=len(self.labels))
            for codes in (truth[truth == prediction.values], truth, prediction.values)
        )
        tested, seen = actual > 0, actual + claimed > 0
        ranked = np.flatnonzero(tested & (actual < len(truth)))
        areas = [area_under_roc(truth == k, prediction.scores[:, k]) for k in ranked]
        found = {
            "accuracy": hits.sum() / len(truth),
            "balanced_accuracy": np.mean(hits[tested] / actual[tested]),
            "macro_f1": np.mean(2 * hits[seen] / (actual + claimed)[seen]),
            "auc": float(np.mean(areas)) if areas else np.nan,
        }
        if len(self.labels) > 2:
            return found
        with np.errstate(invalid="ignore"):
            recalls, precisions, k = hits / actual, hits / claimed, self.positive
        return found | {
            "sensitivity": recalls[k],
            "specificity": recalls[1 - k],
            "precision": precisions[k],
            "average_precision": average_precision(truth == k, prediction.scores[:, k]),
        }

    def gains(self, truth: Array, prediction: Prediction) -> Array:
        return (truth == prediction.values).astype(float)

    def independence(self, values: Array, categories: Array) -> float:
        return stats.chi2_contingency(pd.crosstab(categories, values)).pvalue


_IS_IT_AN_ID = "Is it a sample ID, or a regression target?"


def _check_count(labels: Array) -> None:
    if len(labels) > _MOST_CLASSES:
        raise ValueError(
            f"y has {len(labels):,} classes, and the limit is {_MOST_CLASSES:,}. {_IS_IT_AN_ID}"
        )
