"""Cox's model and the statistics of censored times, against slow and obvious versions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from synthetic import make_survival

import kernelweave as kw
from kernelweave._outcomes.censoring import kaplan_meier, log_rank

PLAIN = {"kernels": "linear", "scale": None, "normalize": None, "tol": 1e-7}


def risk_sums(scores, time, event, moment):
    """The risk that each event at this moment is set against, as the tied ones leave in turn."""
    risks = np.exp(scores)
    tied = event & (time == moment)
    return risks[time >= moment].sum() - np.arange(tied.sum()) / tied.sum() * risks[tied].sum()


def efron(scores, time, event):
    total = -scores[event].sum()
    for moment in np.unique(time[event]):
        total += np.log(risk_sums(scores, time, event, moment)).sum()
    return total


@pytest.mark.parametrize("rank", [None, 20])
@pytest.mark.parametrize("penalty", [0.5, 10])
def test_a_linear_kernel_gives_ridge_cox_with_ties(rank, penalty):
    X, y, _ = make_survival(90)
    time, event = y["time"].to_numpy(), y["event"].to_numpy()
    assert len(np.unique(time)) < 45
    assert time.min() == 0
    objective = lambda w: efron(X @ w, time, event) + penalty / 2 * w @ w  # noqa: E731
    slopes = minimize(objective, np.zeros(X.shape[1]), tol=1e-9).x
    moments = np.unique(time[event])
    steps = [(1 / risk_sums(X @ slopes, time, event, moment)).sum() for moment in moments]
    times, new = np.array([0, 0.35, 1, 99]), X[:7] * 1.2
    hazards = np.array([np.sum(steps, where=moments <= t) for t in times])

    model = kw.MKLSurvival(C=1 / penalty, rank=rank, **PLAIN).fit(X, y)
    assert model.converged_
    assert_allclose(model.predict(new), new @ slopes, atol=1e-4)
    expected = np.exp(-np.outer(np.exp(new @ slopes), hazards))
    assert_allclose(model.predict_survival_function(new, times), expected, atol=1e-4)
    assert_allclose(kw.inspection.coefficients(model).iloc[:, 0], slopes, atol=1e-4)


def test_without_ties_a_weight_is_nearly_a_repeat():
    X, y, _ = make_survival(150, decimals=9)
    counts = np.arange(150) % 3
    weighted = kw.MKLSurvival(C=1, **PLAIN).fit(X, y, sample_weight=counts)
    rows = np.repeat(np.arange(150), counts)
    repeated = kw.MKLSurvival(C=1, **PLAIN).fit(X[rows], y.iloc[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=0.2)


def test_the_score_is_harrells_c():
    X, y, _ = make_survival(120)
    model = kw.MKLSurvival(C=1, **PLAIN).fit(X, y)
    X = X.round()[:, [0] * X.shape[1]]  # so that risks tie too
    risks, time, event = model.predict(X).round(9), y["time"].to_numpy(), y["event"].to_numpy()
    outlasts = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    expected = (np.sign(risks[:, None] - risks)[outlasts].mean() + 1) / 2
    assert model.score(X, y) == pytest.approx(expected)


def test_kaplan_meier_and_the_log_rank_test_are_scipys():
    X, y, _ = make_survival(80)
    values, is_high = y.to_numpy(float), X[:, 0] > 0
    parts = [
        stats.CensoredData.right_censored(p["time"], ~p["event"]) for _, p in y.groupby(is_high)
    ]
    times = np.array([0, 0.2, 0.75, 2])
    assert_allclose(kaplan_meier(values[is_high], times), stats.ecdf(parts[1]).sf.evaluate(times))
    assert log_rank(values, is_high) == pytest.approx(stats.logrank(*parts).pvalue)


def test_stopping_early_is_reported():
    X, y, _ = make_survival(60)
    with pytest.warns(UserWarning, match="stopped early"):
        assert not kw.MKLSurvival(C=100, max_iter=1, kernels="rbf").fit(X, y).converged_


def test_the_curves_hold_when_times_are_whole_years():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1))
    ends = np.ceil(rng.exponential(4 * np.exp(-X[:, 0])))
    lost = np.ceil(rng.exponential(4, len(X)))
    y = pd.DataFrame({"time": np.minimum(ends, lost), "event": ends <= lost})
    model = kw.MKLSurvival(C=1, rank=2, **PLAIN).fit(X, y)
    new = np.array([[-1.0], [0], [1]])
    truth = np.exp(-np.exp(new) / 4 * [1, 3])
    assert_allclose(model.predict_survival_function(new, [1, 3]), truth, atol=0.04)
