"""Testing each feature's own association with the labels.

These are the screening's tests, checked against permuted labels: χ² is too hopeful for a rare
class, for a column that is mostly zeros, and for rows in groups.
"""

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array, reciprocal, spans
from kernelweave._data.sampling import permuted_rows
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE, Labels, log_tails, score_tests
from kernelweave._transforms.training_view import TrainingView

_PERMUTATIONS = 100
_STATISTICS_AT_ONCE = 10**7
_CLEARLY_CURVED = 1.5  # times the statistic of a trend


def associations(
    views: list[TrainingView], targets: Targets, random: np.random.Generator
) -> pd.DataFrame:
    """A row for each feature: its "log_p", its "q_value", and whether its effect is "curved"."""
    labellings = _true_and_permuted(targets, random)
    log_p_by_view = []
    curved_by_view = []
    for view in views:
        statistics, degrees = _statistics(view, labellings)
        if targets.groups is not None:  # each column's design effect, as in genomic control
            statistics *= degrees[0] * reciprocal(statistics[1:].mean(axis=0))
        log_p_by_view.append(log_tails(statistics, degrees))
        trend = statistics[0, 0]
        curve = statistics[0, -1]
        curved_by_view.append(curve > _CLEARLY_CURVED * trend)
    log_p = np.hstack(log_p_by_view)
    q_values = _q_values(observed=log_p[0], permuted=log_p[1:])
    is_curved = np.concatenate(curved_by_view) & (q_values <= FALSE_DISCOVERY_RATE)
    return pd.DataFrame({"log_p": log_p[0], "q_value": q_values, "curved": is_curved})


def _true_and_permuted(targets: Targets, random: np.random.Generator) -> Array:
    """The standardised labels and then their permutations, as (n_labellings, n_rows, n_columns)."""
    values = targets.outcome.standardised(targets)
    assert values is not None
    orders = [np.arange(len(values))]
    for _ in range(_PERMUTATIONS):
        orders.append(permuted_rows(targets.values, targets.groups, random))
    return values[orders]


def _statistics(view: TrainingView, labellings: Array) -> tuple[Array, Array]:
    """What `score_tests` gives for every labelling, from a few of them at a time."""
    n_labellings, n_rows, n_columns = labellings.shape
    statistics = []
    degrees = []
    for span in spans(n_labellings, _STATISTICS_AT_ONCE // view.width // n_columns):
        batch = labellings[span]
        weights = np.ones((len(batch), n_rows))
        batch_statistics, batch_degrees = score_tests(view, Labels(batch, weights))
        statistics.append(batch_statistics)
        degrees.append(batch_degrees)
    return np.concatenate(statistics), np.concatenate(degrees)


def _q_values(observed: Array, permuted: Array) -> Array:
    """From logs of p-values, the larger of Benjamini and Hochberg's q-value and Storey's.

    Storey's is the number of features that chance puts below a p-value, over those that lie there.
    """
    q_values = stats.false_discovery_control(np.exp(observed.clip(max=0)))
    order = np.argsort(observed, kind="stable")
    n_below = np.sort(permuted, axis=None).searchsorted(observed[order] + 1e-9, "right")
    rates = n_below / _PERMUTATIONS / np.arange(1, len(order) + 1)
    # A feature takes the best rate of any longer list that it is in.
    rates = np.minimum.accumulate(rates[::-1])[::-1]
    q_values[order] = np.clip(rates, q_values[order], 1)
    return q_values
