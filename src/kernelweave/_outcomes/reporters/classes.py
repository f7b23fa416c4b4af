"""The output, scores and figures of a classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, Index
from kernelweave._checks import listing, warn
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.outcome import Targets
from kernelweave._outcomes.reporters.detection import Detection
from kernelweave._outcomes.reporters.effects import DIFFERENCE
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.ranking import area_under_roc, average_precision
from kernelweave._outcomes.reporters.reporter import Chart, Colouring, Scorer
from kernelweave._phrases import in_series, phrase_of

_UNEQUAL = 1.5  # the ratio of class sizes past which accuracy flatters
_NAMED_CLASSES = 6


@dataclass
class ClassScorer(Scorer):
    """The reporter of `Classes`. Of two classes, it detects the one with the code `positive`."""

    metrics: ClassVar[dict[str, Metric]] = {
        "accuracy": Metric("accuracy", percent=True),
        "balanced_accuracy": Metric("balanced accuracy", percent=True, needs_every_stratum=True),
        "macro_f1": Metric("macro-F1", needs_every_stratum=True, scikit_learn_names=("f1_macro",)),
        "auc": Metric(
            "AUC", needs_every_stratum=True, scikit_learn_names=("roc_auc", "roc_auc_ovr")
        ),
        "sensitivity": Metric(
            "sensitivity", percent=True, in_table=False, scikit_learn_names=("recall",)
        ),
        "specificity": Metric("specificity", percent=True, in_table=False),
        "precision": Metric("precision", percent=True, in_table=False),
        "average_precision": Metric("average precision", in_table=False),
    }
    independence_test = "chi-squared"
    default_estimator = "kernelweave._estimators.mkmed:MKMEDClassifier"
    rivals = "classifiers"
    effect = DIFFERENCE

    outcome: Classes
    positive: int = 1

    @property
    def labels(self) -> Array:
        return self.outcome.labels

    # Output

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        """The estimator's answer, with the lowest score for any class that it does not know."""
        are_probabilities = hasattr(estimator, "predict_proba")
        known = estimator.predict_proba(X) if are_probabilities else _decisions(estimator, X)
        lowest = 0.0 if are_probabilities else -np.inf
        scores = np.full((len(known), len(self.labels)), lowest)
        scores[:, self.outcome.codes(np.asarray(estimator.classes_))] = known
        if hasattr(estimator, "view_weights_"):
            # Ours predict the class of the highest score, which saves computing the kernels again.
            codes = scores.argmax(axis=1)
        else:
            codes = self.outcome.codes(estimator.predict(X))
        return Prediction(codes, scores, are_probabilities)

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        columns = {"prediction": self.labels[prediction.values]}
        if prediction.are_probabilities:
            for label, probabilities in zip(self.labels, prediction.scores.T, strict=True):
                columns[f"p({label})"] = probabilities
        return columns

    def explained(self, prediction: Prediction) -> dict[object, Index]:
        """The positive one of two classes, and of more each row's predicted class."""
        labels = self.labels.tolist()
        if len(labels) == 2:
            return {labels[self.positive]: slice(None)}
        return {labels[code]: prediction.values == code for code in np.unique(prediction.values)}

    def sentences(self) -> Iterator[str]:
        if len(self.labels) > 2:
            yield phrase_of(self.outcome.reduction)
        if self.outcome.sharpness is not None:
            yield "Probabilities were calibrated by a softmax on training samples' held-out scores."

    @property
    def detection(self) -> Detection | None:
        return Detection(self.outcome, self.positive) if len(self.labels) == 2 else None

    def detecting(self, positive: object) -> Self:
        if positive is None:
            return self
        if len(self.labels) > 2:
            raise ValueError(f"positive names one of two classes; there are {len(self.labels)}.")
        for code, label in enumerate(self.labels.tolist()):
            if positive == label or str(positive) == str(label):  # the command line gives text
                return replace(self, positive=code)
        raise ValueError(f"There is no class {positive!r}, only {listing(self.labels, 20)}.")

    # Preparing an evaluation

    def check_training_rows(self, values: Array, by_split: Sequence[Array]) -> None:
        is_trained = self._presence(values, by_split)
        if (is_trained.sum(axis=1) < 2).any():
            raise ValueError(
                "A split has only one class to train on. Each class needs at least two samples, "
                "in different groups if there are groups."
            )
        untrained = self.labels[~is_trained.all(axis=0)]
        if len(untrained):
            warn(
                f"Some splits have no training sample of {listing(untrained)}, and cannot predict "
                "them."
            )

    def check_test_rows(self, values: Array, by_split: Sequence[Array]) -> None:
        n_lacking = (~self._presence(values, by_split)).sum(axis=0)
        rarest = n_lacking.argmax()
        if n_lacking[rarest]:
            warn(
                f"The class {listing(self.labels[[rarest]])} is absent from {n_lacking[rarest]} of "
                f"the {len(by_split)} test folds, so balanced accuracy, macro-F1 and AUC come from "
                "the pooled predictions."
            )

    def _presence(self, values: Array, by_split: Sequence[Array]) -> Array:
        """Whether each split's rows have each class, as (n_splits, n_classes)."""
        return np.array([self._counts(values[rows]) > 0 for rows in by_split])

    def read_test_labels(self, y: Any, n_rows: int) -> Array:
        labels = self.outcome.read(y, n_rows)
        codes = self.outcome.codes(labels)
        if (codes < 0).any():
            raise ValueError(
                f"The test set has the classes {listing(pd.unique(labels[codes < 0]))}, but the "
                f"training set only {listing(self.labels, 20)}. Spell them alike, or "
                "leave those samples out."
            )
        return codes

    # Scores

    def scores(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        hits = self._counts(truth[truth == prediction.values])
        actual = self._counts(truth)
        claimed = self._counts(prediction.values)
        with np.errstate(invalid="ignore"):  # 0 / 0 is NaN, for a class that does not come up
            recalls = hits / actual
            precisions = hits / claimed
            f1_scores = 2 * hits / (actual + claimed)
        rankable = np.flatnonzero((actual > 0) & (actual < len(truth)))
        areas = [area_under_roc(truth == code, prediction.scores[:, code]) for code in rankable]
        found = {
            "accuracy": hits.sum() / len(truth),
            "balanced_accuracy": recalls[actual > 0].mean(),
            "macro_f1": f1_scores[actual + claimed > 0].mean(),
            "auc": float(np.mean(areas)) if areas else np.nan,
        }
        if len(self.labels) == 2:
            positive = self.positive
            found["sensitivity"] = recalls[positive]
            found["specificity"] = recalls[1 - positive]
            found["precision"] = precisions[positive]
            found["average_precision"] = average_precision(
                truth == positive, prediction.scores[:, positive]
            )
        return found

    def _counts(self, codes: Array) -> Array:
        return np.bincount(codes, minlength=len(self.labels))

    def scores_by_row(self, truth: Array, prediction: Prediction) -> Array:
        return (truth == prediction.values).astype(float)

    def fairer_metric(self, values: Array) -> str | None:
        sizes = _class_sizes(values)
        return "balanced_accuracy" if sizes.max() > _UNEQUAL * sizes.min() else None

    def effective_size(self, truth: Array, metric: str) -> float:
        if metric == "accuracy":
            return len(truth)
        if metric in ("sensitivity", "precision", "average_precision"):
            return int(np.count_nonzero(truth == self.positive))
        if metric == "specificity":
            return int(np.count_nonzero(truth != self.positive))
        # The rest are means over the classes, so the smallest classes decide their variance.
        sizes = _class_sizes(truth)
        return len(sizes) ** 2 / (1 / sizes).sum()

    # Chance

    def guess(self, values: Array, n_rows: int) -> Prediction:
        shares = self._counts(values) / len(values)
        commonest = np.full(n_rows, shares.argmax())
        return Prediction(commonest, np.tile(shares, (n_rows, 1)), are_probabilities=True)

    def chance(self, values: Array) -> dict[str, float]:
        sizes = _class_sizes(values)
        return {
            "auc": 0.5,
            "accuracy": sizes.max() / len(values),
            "balanced_accuracy": 1 / len(sizes),
        }

    def independence(self, values: Array, categories: Array) -> float:
        return stats.chi2_contingency(pd.crosstab(categories, values)).pvalue

    # Words, tables and figures

    def form(self, metric: str) -> Metric:
        form = self.metrics[metric]
        if form.in_table:
            return form
        return replace(form, title=f"{form.title} for {self.labels[self.positive]}")

    def summary(self, values: Array) -> str:
        counts = self._counts(values)
        if len(counts) > _NAMED_CLASSES:
            return f"{len(counts):,} classes of {counts.min():,} to {counts.max():,} samples"
        pairs = zip(counts, self.labels, strict=True)
        return in_series(f"{count:,} of “{label}”" for count, label in pairs)

    def unambiguous_labels(self, values: Array) -> Array:
        return self.labels[values].astype(str)  # numbers could be taken for a quantity

    @property
    def _marked_codes(self) -> list[int]:
        """The positive one of two classes, and otherwise all."""
        return [self.positive] if len(self.labels) == 2 else list(range(len(self.labels)))

    def marked(self, targets: Targets) -> Array:
        return (targets.values[:, None] == self._marked_codes).astype(np.float64)

    def association(self, column: int) -> str:
        return f" in {self.labels[self._marked_codes[column]]}"

    def colouring(self, values: Array) -> Colouring:
        return Colouring(values, names=self.labels)

    def charts(
        self,
        values: Array,
        tested: Sequence[Array],
        predictions: Sequence[Prediction],
        groups: Array | None,
    ) -> Iterator[Chart]:
        from kernelweave._outcomes.reporters import plots  # Matplotlib is optional

        truth = values[np.concatenate(tested)]
        prediction = Prediction.joined(predictions)
        caption = "Held-out predictions of every split, shaded by their share of the true class."
        if len(truth) > len(np.unique(np.concatenate(tested))):
            caption += " A sample counts once for each split that tested it."
        axes = plots.confusion(truth, prediction.values, self.labels)
        yield Chart("confusion", "Confusion matrix", caption, axes)
        if not prediction.are_probabilities:
            return

        probabilities = prediction.scores
        is_binary = len(self.labels) == 2
        shown = self._marked_codes
        caption = "The splits are pooled, so an AUC may differ from the mean. Dashes mark chance."
        axes = plots.roc(truth[:, None] == shown, probabilities[:, shown], self.labels[shown])
        yield Chart("roc", "ROC", caption, axes)

        if is_binary:
            subject = self.labels[self.positive]
            happened = truth == self.positive
            stated = probabilities[:, self.positive]
        else:
            subject = "the predicted class"
            happened = truth == probabilities.argmax(axis=1)
            stated = probabilities.max(axis=1)
        if is_binary and happened.any():
            caption = f"For detecting {subject}. The dashed line is chance."
            axes = plots.precision_recall(happened, stated, subject)
            yield Chart("precision-recall", "Precision and recall", caption, axes)
        caption = (
            f"The probability of {subject}, in bins of equally many predictions. On the dashed "
            "line, it can be taken as stated."
        )
        yield Chart("calibration", "Calibration", caption, plots.calibration(happened, stated))

    def cluster_indices(self, values: Array, clusters: Array) -> dict[str, float]:
        from sklearn import metrics  # loading a model would otherwise wait for this import

        return {
            "adjusted_rand_index": metrics.adjusted_rand_score(values, clusters),
            "nmi": float(metrics.normalized_mutual_info_score(values, clusters)),
        }

    def cluster_table(self, values: Array, clusters: Array, names: Array) -> pd.DataFrame:
        return pd.crosstab(pd.Series(self.labels[values], name="label"), names[clusters])


def _decisions(estimator: BaseEstimator, X: Any) -> Array:
    """A score for each of the classes of an estimator that has no probabilities."""
    if not hasattr(estimator, "decision_function"):
        return estimator.predict(X)[:, None] == estimator.classes_
    decisions = estimator.decision_function(X)
    if decisions.ndim == 1:
        return np.column_stack([-decisions, decisions])
    return decisions


def _class_sizes(codes: Array) -> Array:
    """The number of rows in each class that has any."""
    return np.unique(codes, return_counts=True)[1]
