"""MKLSurvival as a user meets it."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import refusal, run, table_of
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from synthetic import make_records, make_survival

import kernelweave as kw

X, Y, VIEWS = make_survival(150)


def quick(**settings):
    return kw.MKLSurvival(VIEWS, **{"kernels": "rbf", "weights": "uniform", "C": 1} | settings)


def test_the_default_finds_the_view_that_tells_the_risk():
    model, (new, truth, _) = kw.MKLSurvival(VIEWS).fit(X, Y), make_survival(600, seed=1)
    assert model.view_weights_["a"] > 0.8
    assert model.score(new, truth) > 0.72
    curves = model.predict_survival_function(new, [0, 0.5, 1])
    assert (np.diff(curves) <= 0).all()
    lasted = (truth["time"] > 0.5).sum() / np.exp(-0.55 / 2) / 600
    assert curves[:, 1].mean() == pytest.approx(lasted, abs=0.08)
    parts = model.view_contributions(new).sum(axis=1)[:, 0] + model.intercept_
    assert_allclose(parts, model.predict(new), atol=1e-6)


def test_shuffled_times_give_flat_risks():
    model = kw.MKLSurvival(VIEWS).fit(X, Y.sample(frac=1, random_state=0, ignore_index=True))
    assert model.predict(X).std() < 0.25


@pytest.mark.parametrize(
    "y",
    [
        np.rec.fromarrays([Y["event"], Y["time"]], names="Status,Survival_in_days"),
        Y.assign(event=np.where(Y["event"], "1:DECEASED", "0:LIVING")),
        Y.assign(event=Y["event"] * 1.0)[["event", "time"]].rename(columns=str.title),
        Y.assign(time=pd.to_timedelta(Y["time"], "D"), event=np.where(Y["event"], "Dead", "Alive")),
    ],
)
def test_every_spelling_of_the_outcome_gives_one_model(y):
    assert_allclose(quick().fit(X, y).predict(X), quick().fit(X, Y).predict(X))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (Y.assign(time=Y["time"] - 0.1), "numbers from 0"),
        (Y.assign(event=False), "no event"),
        (Y.assign(event=Y["event"] + 1), "unclear"),
        (np.rec.fromarrays([Y["event"], Y["time"]], names="censored,days"), "unclear"),
        (Y["time"], "'time' and 'event'"),
    ],
)
def test_an_unclear_outcome_is_refused(y, words):
    with pytest.raises(ValueError, match=words):
        quick().fit(X, y)


def test_low_rank_missing_views_groups_and_files(tmp_path):
    gaps = X.copy()
    gaps[:20, VIEWS["b"]] = np.nan
    exact, rough = (
        kw.MKLSurvival(VIEWS, rank=rank).fit(gaps, Y, groups=np.arange(150) // 2)
        for rank in (None, 60)
    )
    assert np.corrcoef(exact.predict(gaps), rough.predict(gaps))[0, 1] > 0.97
    kw.save(rough, tmp_path / "model.kw")
    curves = kw.load(tmp_path / "model.kw").predict_survival_function(gaps)
    assert_allclose(curves, rough.predict_survival_function(gaps))


def test_raw_columns_in_a_search():
    frame, is_lovely = make_records(80)
    y = np.rec.fromarrays([np.ones(80, bool), is_lovely + frame["age"] / 99], names="event,time")
    search = GridSearchCV(quick().set_params(views=None), {"C": [1e-3, 1]}, cv=2).fit(frame, y)
    assert search.best_score_ > 0.75


def test_the_command_line(tmp_path):
    table = pd.DataFrame(X, columns=["a1", "a2", "a3", "b1", "b2", "b3"]).rename("S{:03}".format)
    status = np.where(Y["event"], "1:DECEASED", "0:LIVING")
    table.assign(OS_MONTHS=Y["time"].values, OS_STATUS=status).to_csv(data := tmp_path / "d.csv")
    views = [data, "--columns", "a=a", "--columns", "b=b"]
    flags = [*views, "--time", "OS_MONTHS", "--event", "OS_STATUS", "--kernel", "rbf", "-C", 1]
    asked = ["--reference", "b", "--signature", "--baselines", "--report", tmp_path / "r.html"]
    facts = json.loads(run("evaluate", *flags, *asked, "--folds", 3, "--json").stdout)
    assert facts["above_chance"]
    assert facts["against_reference"]["mean"] > 0.1
    assert facts["interval"][0] < facts["c_index"] < facts["interval"][1]
    assert abs(facts["uno_c"] - facts["c_index"]) < 0.05
    assert 0.1 < facts["brier"] < 0.2
    assert (facts["signature"][0]["feature"], facts["signature"][0]["direction"]) == (
        "a1",
        "up with risk",
    )
    assert "number at risk" in (tmp_path / "r.html").read_text("utf-8")

    run("fit", *flags, "-o", model := tmp_path / "model.kw")
    predicted = table_of(run("predict", model, *views, "--times", "0.5,1").stdout)
    assert list(predicted) == ["sample", "risk", "survival(0.5)", "survival(1)"]
    assert np.corrcoef(predicted["risk"], predicted["survival(1)"])[0, 1] < -0.9
    assert "--event" in refusal("fit", *views, "--time", "OS_MONTHS", "-o", model)
    assert "--time" in refusal("fit", data, "--label-column", "OS_MONTHS", "-o", model)
    assert "is left out" in run("fit", data, "--label-column", "OS_STATUS", "-o", model).stderr
    table.assign(age_years=Y["time"].values, OS_STATUS=status).to_csv(data)
    assert "is left out" not in run("fit", data, "--label-column", "OS_STATUS", "-o", model).stderr
