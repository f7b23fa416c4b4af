"""The output, scores and figures of a classifier with several labels for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, dense
from kernelweave._checks import listing, warn
from kernelweave._outcomes.label_sets import LabelSets
from kernelweave._outcomes.reporters.effects import DIFFERENCE
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.ranking import area_under_roc
from kernelweave._outcomes.reporters.reporter import Chart, Colouring, Scorer


@dataclass
class LabelSetScorer(Scorer):
    """The reporter of `LabelSets`. A prediction has a value and a score for each label."""

    metrics: ClassVar[dict[str, Metric]] = {
        "micro_f1": Metric("micro-F1", scikit_learn_names=("f1_micro",)),
        "macro_f1": Metric("macro-F1", needs_every_stratum=True, scikit_learn_names=("f1_macro",)),
        "auc": Metric("AUC", scikit_learn_names=("roc_auc",)),
        "label_accuracy": Metric("accuracy by label", percent=True),
        "accuracy": Metric("exact match", percent=True),
    }
    metrics_sentence = (
        "Micro-F1 pooled the decisions on all labels, macro-F1 and AUC were means over the labels, "
        "and an exact match had every label right."
    )
    independence_test = "Bonferroni-corrected chi-squared"
    default_estimator = "kernelweave._estimators.mkmed:MKMEDClassifier"
    rivals = "classifiers for each label"
    effect = DIFFERENCE

    outcome: LabelSets

    # Output

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        values = np.asarray(dense(estimator.predict(X)), np.int8)
        if hasattr(estimator, "predict_proba"):
            return Prediction(values, _probabilities(estimator, X), are_probabilities=True)
        if hasattr(estimator, "decision_function"):
            return Prediction(values, estimator.decision_function(X))
        return Prediction(values, values.astype(float))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        columns = self._by_label("prediction", prediction.values)
        if prediction.are_probabilities:
            columns |= self._by_label("p", prediction.scores)
        return columns

    def _by_label(self, prefix: str, table: Array) -> dict[str, Array]:
        pairs = zip(self.outcome.labels, table.T, strict=True)
        return {f"{prefix}({label})": column for label, column in pairs}

    def sentences(self) -> Iterator[str]:
        yield "A sample could have several labels, and each was learned as a task of two classes."
        if self.outcome.sharpness is not None:
            yield "Each label's probabilities were calibrated on training samples' held-out scores."

    # Preparing an evaluation

    def check_training_rows(self, values: Array, by_split: Sequence[Array]) -> None:
        varies = np.all([_varies(values[rows]) for rows in by_split], axis=0)
        if not varies.all():
            warn(
                f"In some splits all training samples have the label "
                f"{listing(self.outcome.labels[~varies])}, or none does, so it cannot be learned."
            )

    def read_test_labels(self, y: Any, n_rows: int) -> Array:
        return super().read_test_labels(self.outcome.by_name(y), n_rows)

    def can_learn(self, values: Array) -> bool:
        return bool(_varies(values).any())

    # Scores

    def scores(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        is_right = truth == prediction.values
        hits = 2 * (truth * prediction.values).sum(axis=0)
        totals = truth.sum(axis=0) + prediction.values.sum(axis=0)
        comes_up = totals > 0
        rankable = np.flatnonzero(_varies(truth))
        areas = [area_under_roc(truth[:, k] == 1, prediction.scores[:, k]) for k in rankable]
        return {
            "micro_f1": hits.sum() / totals.sum() if comes_up.any() else np.nan,
            "macro_f1": np.mean(hits[comes_up] / totals[comes_up]) if comes_up.any() else np.nan,
            "auc": float(np.mean(areas)) if areas else np.nan,
            "label_accuracy": is_right.mean(),
            "accuracy": is_right.all(axis=1).mean(),
        }

    def effective_size(self, truth: Array, metric: str) -> float:
        """F1 and AUC learn nothing from further rows that have no label."""
        if metric in ("accuracy", "label_accuracy"):
            return len(truth)
        return max(int(np.count_nonzero(truth.any(axis=1))), 1)

    # Chance

    def guess(self, values: Array, n_rows: int) -> Prediction:
        """As many of the commonest labels as give the best micro-F1."""
        shares = values.mean(axis=0)
        ordered = np.sort(shares)[::-1]
        scores = ordered.cumsum() / (shares.sum() + np.arange(1, len(shares) + 1))
        claimed = ((shares >= ordered[scores.argmax()]) & (shares > 0)).astype(np.int8)
        repeats = (n_rows, 1)
        return Prediction(np.tile(claimed, repeats), np.tile(shares, repeats), True)

    def chance(self, values: Array) -> dict[str, float]:
        shares = values.mean(axis=0)
        _, counts = np.unique(values, axis=0, return_counts=True)
        return {
            "auc": 0.5,
            "micro_f1": self.scores(values, self.guess(values, len(values)))["micro_f1"],
            "label_accuracy": np.maximum(shares, 1 - shares).mean(),
            "accuracy": counts.max() / len(values),
        }

    def independence(self, values: Array, categories: Array) -> float:
        tables = [pd.crosstab(categories, marks) for marks in values.T[_varies(values)]]
        least = min((stats.chi2_contingency(table).pvalue for table in tables), default=1.0)
        return min(least * max(len(tables), 1), 1.0)

    # Words, tables and figures

    def summary(self, values: Array) -> str:
        each = values.sum(axis=1).mean()
        return f"{values.shape[1]:,} labels, of which a sample has {each:.1f} on average"

    def label_columns(self, values: Array) -> dict[str, Array]:
        return self._by_label("label", values)

    def unambiguous_labels(self, values: Array) -> Array:
        return values.astype(float)

    def association(self, column: int) -> str:
        return f" in {self.outcome.labels[column]}"

    def colouring(self, values: Array) -> Colouring:
        return Colouring(values.sum(axis=1), title="number of labels")

    def charts(
        self,
        values: Array,
        tested: Sequence[Array],
        predictions: Sequence[Prediction],
        groups: Array | None,
    ) -> Iterator[Chart]:
        from kernelweave._outcomes.reporters import plots  # Matplotlib is optional

        has_label = values[np.concatenate(tested)] == 1
        prediction = Prediction.joined(predictions)
        caption = "Each label's held-out scores, pooled over the splits. Dashes mark chance."
        axes = plots.roc(has_label, prediction.scores, self.outcome.labels)
        yield Chart("roc", "ROC", caption, axes)
        if prediction.are_probabilities:
            caption = (
                "The probabilities of all labels, in bins of equally many. On the dashed line, "
                "they can be taken as stated."
            )
            axes = plots.calibration(has_label.ravel(), prediction.scores.ravel())
            yield Chart("calibration", "Calibration", caption, axes)


def _varies(values: Array) -> Array:
    """A mask of the labels that some rows have and some lack."""
    return np.asarray(values.any(axis=0) & ~values.all(axis=0))


def _probabilities(estimator: BaseEstimator, X: Any) -> Array:
    """Each label's probability. scikit-learn's trees give a table of its classes for each."""
    found = estimator.predict_proba(X)
    if not isinstance(found, list):
        return np.asarray(found)
    pairs = zip(found, estimator.classes_, strict=True)
    return np.column_stack([table @ (classes == 1) for table, classes in pairs])
