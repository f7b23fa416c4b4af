"""The output, scores and figures of a survival model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import counted
from kernelweave._outcomes.censoring import (
    concordant_pairs,
    event_times,
    kaplan_meier,
    log_rank,
    still_followed,
    weighted_share,
)
from kernelweave._outcomes.reporters import risk_groups
from kernelweave._outcomes.reporters.effects import HAZARD_RATIO
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Chart, Colouring, Scorer

_HORIZONS = np.linspace(0.1, 0.9, 9)  # quantiles of the times of events
_LEAST_FOLLOWED = 0.05  # past this share of uncensored rows, inverse weights are too noisy
_ROWS_PER_EVENT = 4
_RISK_COLOURS = ("#1f63a8", "#b07d0a", "#b2182b")
_CURVES = "The Kaplan-Meier curves have pointwise 95% bands, and ticks mark censored samples."


@dataclass
class SurvivalScorer(Scorer):
    """The reporter of `Survival`.

    A prediction's values are risks, and its scores are the probabilities of lasting beyond the
    `horizons`. `cohort` holds the labels of all rows, from which censoring is estimated.
    """

    metrics: ClassVar[dict[str, Metric]] = {
        "c_index": Metric("Harrell's C"),
        "uno_c": Metric("Uno's C"),
        "brier": Metric("Brier score", best=0, is_share=False, largest_error=1),
    }
    metrics_sentence = (
        "The scores are Harrell's C (Harrell et al., 1982), Uno's C (Uno et al., 2011) and the "
        "Brier score (Graf et al., 1999), the last averaged over deciles of the event times. "
        "The thirds of held-out risk were shown by Kaplan-Meier curves (Kaplan and Meier, 1958), "
        "with Greenwood's pointwise 95% bands on the log-log scale, and compared by a one-sided "
        "log-rank test for trend."
    )
    independence_test = "log-rank"
    default_estimator = "kernelweave._estimators.survival:MKLSurvival"
    rivals = "ridge Cox"
    effect = HAZARD_RATIO

    horizons: Array = field(default_factory=lambda: np.zeros(0))
    cohort: Array = field(default_factory=lambda: np.zeros((0, 2)))

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        risks = np.asarray(estimator.predict(X), np.float64)
        return Prediction(risks, self._curves(estimator, X, len(risks)), are_probabilities=True)

    def _curves(self, estimator: BaseEstimator, X: Any, n_rows: int) -> Array:
        """Survival at the horizons. It is NaN for other libraries' models, whose curves differ."""
        steps = getattr(estimator, "steps", [])
        last = estimator[-1] if steps else estimator
        is_ours = hasattr(last, "event_times_") and hasattr(last, "view_weights_")
        if not is_ours or not len(self.horizons):
            return np.full((n_rows, len(self.horizons)), np.nan)
        if len(steps) > 1:
            X = estimator[:-1].transform(X)
        return last.predict_survival_function(X, self.horizons)

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        columns = {"risk": prediction.values}
        for time, survival in zip(self.horizons, prediction.scores.T, strict=True):
            columns[f"survival({time:g})"] = survival
        return columns

    def sentences(self) -> Iterator[str]:
        yield "Survival curves came from Breslow's baseline hazard, with Efron's handling of ties."

    def at_times(self, times: Array) -> Self:
        return replace(self, horizons=times)

    def for_evaluation(self, values: Array) -> Self:
        horizons = np.unique(np.quantile(event_times(values), _HORIZONS, method="lower"))
        is_followed = still_followed(values, horizons) >= _LEAST_FOLLOWED
        is_followed[0] = True
        return replace(self, horizons=horizons[is_followed], cohort=values)

    def can_learn(self, values: Array) -> bool:
        return len(values) > 1 and bool(values[:, 1].any())

    def scores(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        """Harrell's C, Uno's C and the Brier score.

        The last two weigh each row by the inverse chance of its being followed so long, and stop
        at the last horizon.
        """
        times = truth[:, :1]
        has_event = truth[:, 1:] > 0
        # Each of these is (n_rows, n_horizons). A row that is censored at a horizon has lasted
        # beyond it, and one that was censored earlier weighs 0.
        has_ended = has_event & (times <= self.horizons)
        has_lasted = ~has_ended & (times >= self.horizons)
        ended = has_ended * self._censoring_weights(times)
        lasted = has_lasted * self._censoring_weights(self.horizons)
        errors = ended * prediction.scores**2 + lasted * (1 - prediction.scores) ** 2
        concordant, comparable = concordant_pairs(truth, prediction.values)
        return {
            "c_index": weighted_share(concordant, comparable, np.ones(len(truth))),
            "uno_c": weighted_share(concordant, comparable, ended[:, -1] ** 2),
            "brier": float(errors.mean()),
        }

    def _censoring_weights(self, times: Array) -> Array:
        return reciprocal(still_followed(self.cohort, times))

    def effective_size(self, truth: Array, metric: str) -> float:
        return min(len(truth), _ROWS_PER_EVENT * truth[:, 1].sum())

    def guess(self, values: Array, n_rows: int) -> Prediction:
        curves = np.tile(kaplan_meier(values, self.horizons), (n_rows, 1))
        return Prediction(np.zeros(n_rows), curves, are_probabilities=True)

    def chance(self, values: Array) -> dict[str, float]:
        return {"c_index": 0.5, "uno_c": 0.5}

    def independence(self, values: Array, categories: Array) -> float:
        return log_rank(values, categories)

    def label_columns(self, values: Array) -> dict[str, Array]:
        return {"time": values[:, 0], "event": values[:, 1].astype(int)}

    def summary(self, values: Array) -> str:
        return counted(len(event_times(values)), "event")

    def association(self, column: int) -> str:
        return " with risk"

    def colouring(self, values: Array) -> Colouring:
        times = np.where(values[:, 1] > 0, values[:, 0], np.nan)
        return Colouring(times, title="time of the event; grey if censored")

    def charts(
        self,
        values: Array,
        tested: Sequence[Array],
        predictions: Sequence[Prediction],
        groups: Array | None,
    ) -> Iterator[Chart]:
        from kernelweave._outcomes.reporters import plots  # Matplotlib is optional

        risks = [prediction.values for prediction in predictions]
        found = risk_groups.RiskGroups.of(values, tested, risks, groups)
        p_value = "p < 1e-10" if found.p_value < 1e-10 else f"p = {found.p_value:.2g}"
        axes = plots.survival_curves(found.values, found.thirds, risk_groups.NAMES, _RISK_COLOURS)
        axes.set_title(f"log-rank trend {p_value}", size=10, loc="right")
        caption = (
            f"The thirds of held-out risk, with each sample counted once. {_CURVES} The log-rank "
            f"test for trend gives {p_value}, one-sided."
        )
        if found.inflation > 1:
            caption += f" Its variance is multiplied by {found.inflation}, as splits share samples."
        if groups is not None:
            caption += " The test allows for the groups, but the bands do not."
        yield Chart("risk-groups", "Survival by risk group", caption, axes)

    def cluster_charts(self, values: Array, clusters: Array, names: Array) -> list[Chart]:
        from kernelweave._outcomes.reporters import plots  # Matplotlib is optional

        axes = plots.survival_curves(values, clusters, names)
        return [Chart("survival", "Survival by cluster", _CURVES, axes)]
