"""Times to an event, some of them censored."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_length
from kernelweave._data.frames import as_pandas
from kernelweave._outcomes.censoring import concordant_pairs, kaplan_meier, log_rank, weighted_share
from kernelweave._outcomes.events import read_events, read_times, time_and_event
from kernelweave._outcomes.outcome import Prediction, Supervised, Tally, Targets
from kernelweave._solvers.cox import PartialLikelihood

RECORD = np.dtype([("event", bool), ("time", np.float64)])
_HORIZONS = np.linspace(0.1, 0.9, 9)  # quantiles of the times of events
_LEAST_FOLLOWED = 0.05  # past this share of uncensored rows, inverse weights are too noisy


@dataclass
class Survival(Supervised):
    """Values are (n_rows, 2): a time, and 1 for an event or 0 for censoring. A score is the log
    relative risk, and `log_hazards` is the log cumulative hazard of a score of 0 at these `times`.
    """

    offers = frozenset({"targets"})
    independence_test = "log-rank"
    times: Array = field(default_factory=lambda: np.zeros(0))
    log_hazards: Array = field(default_factory=lambda: np.zeros(0))
    # These matter during an evaluation only: when curves are scored, and all the rows' values.
    horizons: Array = field(default_factory=lambda: np.zeros(0))
    cohort: Array | None = None

    def read(self, y: Any, n_rows: int) -> Array:
        time, event = time_and_event(as_pandas(y))
        check_length(time, n_rows, "y")
        return np.column_stack([read_times(time), read_events(event)])

    def one_target(self, y: Any) -> Any:
        return y

    def tally(self, y: Array, weights: Array) -> Tally:
        totals = np.bincount(self.strata(y), weights, 2)
        return Tally(np.arange(2), totals, int(np.count_nonzero(weights)), ())

    def learn(self, tally: Tally) -> Self:
        if not tally.weights[1]:
            raise ValueError("Every row is censored, so there is no event to learn from.")
        return self

    def decode(self, values: Array) -> Array:
        return np.asarray(np.rec.fromarrays([values[:, 1] > 0, values[:, 0]], RECORD)).view(RECORD)

    def strata(self, values: Array) -> Array:
        return values[:, 1].astype(int)

    def standardised(self, targets: Targets) -> Array:
        """Martingale residuals: each row's events, less those expected if no feature mattered."""
        weights = targets.weights
        _, slopes = PartialLikelihood(targets.values, weights)(np.zeros(len(weights)))
        residuals = -slopes * reciprocal(weights)
        return (residuals / (np.sqrt(np.average(residuals**2, weights=weights)) or 1))[:, None]

    def loss(self, targets: Targets, scores: Array) -> float:
        value, _ = PartialLikelihood(targets.values, targets.weights)(scores[:, 0])
        return value / targets.weights.sum()

    def with_baseline(self, targets: Targets, scores: Array) -> Self:
        likelihood = PartialLikelihood(targets.values, targets.weights)
        times, hazards = likelihood.log_baseline(scores[:, 0])
        return replace(self, times=times, log_hazards=hazards)

    def survival(self, scores: Array, times: Array) -> Array:
        baseline = np.r_[-np.inf, self.log_hazards][self.times.searchsorted(times, "right")]
        return np.exp(-np.exp(np.minimum(scores + baseline, 100)))

    def attributes(self) -> dict[str, Any]:
        return {"event_times_": self.times}

    def association(self, column: int) -> str:
        return " with risk"

    def for_scoring(self, values: Array, positive: Any) -> Self:
        horizons = np.unique(np.quantile(values[values[:, 1] > 0, 0], _HORIZONS, method="lower"))
        followed = kaplan_meier(values, horizons, of_censoring=True) >= _LEAST_FOLLOWED
        followed[0] = True
        outcome = super().for_scoring(values, positive)
        return replace(outcome, horizons=horizons[followed], cohort=values)

    def predicted_by(self, estimator: Any, X: Any) -> Prediction:
        """The scores are the probabilities of lasting beyond the `horizons`."""
        risks = np.asarray(estimator.predict(X), np.float64)
        curves = np.full((len(risks), len(self.horizons)), np.nan)
        *first, (_, last) = getattr(estimator, "steps", [("", estimator)])
        if len(self.horizons) and hasattr(last, "event_times_") and hasattr(last, "view_weights_"):
            X = estimator[:-1].transform(X) if first else X
            curves = last.predict_survival_function(X, self.horizons)
        return Prediction(risks, curves, True)

    def label_columns(self, values: Array) -> dict[str, Array]:
        return {"time": values[:, 0], "event": self.strata(values)}

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        curves = zip(self.horizons, prediction.scores.T, strict=True)
        return {"risk": prediction.values} | {f"survival({time:g})": p for time, p in curves}

    def can_learn(self, values: Array) -> bool:
        return len(values) > 1 and bool(values[:, 1].any())

    def guess(self, values: Array, n_rows: int) -> Prediction:
        curves = np.tile(kaplan_meier(values, self.horizons), (n_rows, 1))
        return Prediction(np.zeros(n_rows), curves, True)

    def chance(self, values: Array) -> dict[str, float]:
        return {"c_index": 0.5, "uno_c": 0.5}

    def evidence(self, truth: Array, metric: str) -> float:
        return min(len(truth), 4 * truth[:, 1].sum())

    def metrics(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        """Uno's C and the Brier score weigh each row by the inverse chance of its being followed so
        long, and stop at the last horizon.
        """
        assert self.cohort is not None
        time, pairs = truth[:, :1], concordant_pairs(truth, prediction.values)
        inverse = reciprocal(kaplan_meier(self.cohort, time, of_censoring=True))
        at_horizons = reciprocal(kaplan_meier(self.cohort, self.horizons, of_censoring=True))
        ended = (time <= self.horizons) * truth[:, 1:] * inverse
        errors = (
            ended * prediction.scores**2
            + (time > self.horizons) * at_horizons * (1 - prediction.scores) ** 2
        )
        return {
            "c_index": weighted_share(*pairs, np.ones(len(truth))),
            "uno_c": weighted_share(*pairs, ended[:, -1] ** 2),
            "brier": float(errors.mean()),
        }

    def independence(self, values: Array, categories: Array) -> float:
        return log_rank(values, categories)
