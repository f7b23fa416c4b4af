"""Times to an event, some of them censored."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_length
from kernelweave._data.frames import as_pandas
from kernelweave._outcomes.events import read_events, read_times, time_and_event
from kernelweave._outcomes.outcome import Outcome, Tally, Targets
from kernelweave._solvers.cox import PartialLikelihood

RECORD = np.dtype([("event", bool), ("time", np.float64)])
_LARGEST_LOG_HAZARD = 100  # survival is 0 long before this, and more would overflow


@dataclass
class Survival(Outcome):
    """Censored times, encoded as (n_rows, 2): a time, and 1 for an event or 0 for censoring.

    A score is the log relative risk. `log_hazards` is the log cumulative hazard of a score of 0 at
    the `times`.
    """

    offers = frozenset({"targets"})
    needs_training_scores = True

    times: Array = field(default_factory=lambda: np.zeros(0))
    log_hazards: Array = field(default_factory=lambda: np.zeros(0))

    def read(self, y: Any, n_rows: int) -> Array:
        time, event = time_and_event(as_pandas(y))
        check_length(time, n_rows, "y")
        return np.column_stack([read_times(time), read_events(event)])

    def tally(self, y: Array, weights: Array) -> Tally:
        return Tally(
            labels=np.arange(2),
            weights=np.bincount(self.strata(y), weights, minlength=2),
            n_rows=int(np.count_nonzero(weights)),
            shape=(),
        )

    def learn(self, tally: Tally) -> Self:
        if not tally.weights[1]:
            raise ValueError("Every row is censored, so there is no event to learn from.")
        return self

    def decode(self, values: Array) -> Array:
        records = np.empty(len(values), RECORD)
        records["time"] = values[:, 0]
        records["event"] = values[:, 1] > 0
        return records

    def strata(self, values: Array) -> Array:
        return values[:, 1].astype(int)

    def standardised(self, targets: Targets) -> Array:
        """Martingale residuals: each row's events, less those expected if no feature mattered."""
        weights = targets.weights
        likelihood = PartialLikelihood(targets.values, weights)
        _, slopes = likelihood(np.zeros(len(weights)))
        residuals = -slopes * reciprocal(weights)
        spread = np.sqrt(np.average(residuals**2, weights=weights))
        return residuals[:, None] / (spread or 1)

    def loss(self, targets: Targets, scores: Array) -> float:
        likelihood = PartialLikelihood(targets.values, targets.weights)
        value, _ = likelihood(scores[:, 0])
        return value / targets.weights.sum()

    def with_training_scores(self, targets: Targets, scores: Array) -> Self:
        """The outcome with the baseline hazard that goes with the training rows' scores."""
        likelihood = PartialLikelihood(targets.values, targets.weights)
        times, log_hazards = likelihood.log_baseline(scores[:, 0])
        return replace(self, times=times, log_hazards=log_hazards)

    def survival(self, scores: Array, times: Array) -> Array:
        """Each row's probability of lasting beyond each of these times."""
        steps = np.append(-np.inf, self.log_hazards)
        baseline = steps[self.times.searchsorted(times, "right")]
        log_hazards = np.minimum(scores + baseline, _LARGEST_LOG_HAZARD)
        return np.exp(-np.exp(log_hazards))

    def attributes(self) -> dict[str, Array | int]:
        return {"event_times_": self.times}
