"""Scores and tests of censored times, against simulations in which the truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import RepeatedKFold

from kernelweave._outcomes.censoring import kaplan_meier_band, log_rank_trend
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.risk_groups import RiskGroups
from kernelweave._outcomes.reporters.survival import SurvivalScorer
from kernelweave._outcomes.survival import Survival


def censored(ends, lost):
    return np.column_stack([np.minimum(ends, lost), ends <= lost]).astype(float)


def as_scipys(values):
    return stats.CensoredData.right_censored(values[:, 0], values[:, 1] == 0)


@pytest.mark.parametrize(("unit", "study_ends"), [(1, np.inf), (1, 3), (1e-6, np.inf)])
def test_censoring_changes_neither_the_brier_score_nor_unos_c(unit, study_ends):
    rng = np.random.default_rng(0)
    risks = rng.normal(size=20_000)
    rates = np.exp(risks) / 4
    ends = unit * np.ceil(rng.exponential(1 / rates) / unit)
    lost = np.minimum(unit * np.ceil(rng.exponential(4, len(ends)) / unit), study_ends)
    values = censored(ends, lost)
    scorer = SurvivalScorer(Survival()).for_evaluation(values)
    curves = np.exp(-rates[:, None] * scorer.horizons)

    scores = scorer.scores(values, Prediction(risks, curves))

    brier = np.mean(((ends[:, None] > scorer.horizons) - curves) ** 2)
    first, second = rng.integers(len(ends), size=(2, 10**6))
    is_comparable = (ends[first] < ends[second]) & (ends[first] <= scorer.horizons[-1])
    concordance = np.mean((risks[first] > risks[second])[is_comparable])
    assert scores["brier"] == pytest.approx(brier, abs=0.004)
    assert scores["uno_c"] == pytest.approx(concordance, abs=0.004)


def test_the_band_is_scipys():
    rng = np.random.default_rng(0)
    values = censored(*np.ceil(rng.exponential(9, (2, 80))))
    times = np.arange(1.0, 12)
    expected = stats.ecdf(as_scipys(values)).sf.confidence_interval(method="log-log")
    lower, upper = kaplan_meier_band(values, times)
    assert_allclose(lower, expected.low.evaluate(times))
    assert_allclose(upper, expected.high.evaluate(times))


def test_the_band_closes_before_the_first_event_and_once_no_one_is_left():
    values = censored(np.array([1.0, 2.0]), np.inf)
    assert_allclose(kaplan_meier_band(values, np.array([0.0, 2.0])), [[1, 0], [1, 0]])


def test_the_trend_over_two_levels_is_scipys_log_rank_test():
    rng = np.random.default_rng(0)
    levels = np.arange(90) % 2
    values = censored(np.ceil(rng.exponential(6 - 2 * levels)), np.ceil(rng.exponential(9, 90)))
    expected = stats.logrank(as_scipys(values[levels == 1]), as_scipys(values[levels == 0]))
    assert log_rank_trend(values, levels) == pytest.approx(expected.statistic)
    assert log_rank_trend(values, 0 * levels) == 0


def test_copies_of_a_row_in_its_group_add_no_evidence():
    rng = np.random.default_rng(0)
    levels = np.arange(300) % 3
    values = censored(rng.exponential(6 - levels / 2), rng.exponential(9, 300))
    rows = np.repeat(np.arange(300), 4)
    once = log_rank_trend(values, levels)
    assert log_rank_trend(values[rows], levels[rows]) > 1.9 * once > 0
    assert log_rank_trend(values[rows], levels[rows], rows) == pytest.approx(once, rel=0.1)


def p_values(effect, repeats, n_draws):
    """Of risks that are cross-validated, from each column's covariance with early times."""
    rng = np.random.default_rng(0)
    splits = list(RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(range(90)))
    tested = [test for _, test in splits]
    found = []
    for _ in range(n_draws):
        X = rng.normal(size=(90, 10))
        values = censored(rng.exponential(np.exp(-effect * X[:, 0])), rng.exponential(3, 90))
        early = values[:, 1] - values[:, 0] * values[:, 1].sum() / values[:, 0].sum()
        risks = [
            X[test] @ X[train].T @ (early[train] - early[train].mean()) for train, test in splits
        ]
        groups = RiskGroups.of(values, tested, risks, None)
        assert np.bincount(groups.thirds).sum() == 90
        found.append(groups.p_value)
    return np.array(found)


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_p_of_held_out_risk_groups_is_about_uniform_on_noise(repeats):
    found = p_values(0, repeats, n_draws=300)
    assert 0.02 < np.mean(found <= 0.05) < 0.08
    assert 0.4 < np.mean(found <= 0.5) < 0.6


def test_a_clear_effect_parts_the_risk_groups():
    assert np.mean(p_values(1, repeats=1, n_draws=30) <= 0.05) >= 0.9
