"""The commands take a table of records as it is."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, refusal, run, table_of

import kernelweave as kw

pytestmark = pytest.mark.usefixtures("records")


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, good = np.random.default_rng(0), np.arange(40) % 2 == 0
    words = [["soft", "lovely", "fits", "the", "warm"], ["torn", "faded", "itchy", "the", "warm"]]
    table = pd.DataFrame(
        {
            "age": rng.normal(40, 9, 40).round(1),
            "member": rng.random(40) < 0.5,
            "size": rng.choice(["8", "10", "large", "small", "petite"], 40),
            "bought": pd.date_range("2020-01-13", periods=40, freq="9D").strftime("%m/%d/%Y"),
            "review": [", ".join(rng.choice(words[not is_good], 9)) for is_good in good],
            "label": np.where(good, "kept", "returned"),
        }
    )
    table.loc[3, ["age", "review"]] = np.nan
    table.to_csv("t.csv", index=False)
    return pd.read_csv("t.csv")


@pytest.mark.parametrize("fitted_in", ["shell", "python"])
def test_the_shell_and_python_predict_with_one_anothers_models(records, fitted_in):
    X = records.drop(columns="label")
    expected = kw.MKMEDClassifier(kernels="rbf", c=4, random_state=0).fit(X, records["label"])
    if fitted_in == "shell":
        run("fit", "t.csv", *QUICK, "-o", "model.kw")
    else:
        kw.save(expected, "model.kw")
    chances = expected.predict_proba(X)
    np.testing.assert_allclose(kw.load("model.kw").predict_proba(X), chances, atol=1e-5)
    # In these rows every size looks like a number.
    rows = records["size"].isin(["8", "10"])
    records[rows].iloc[:, ::-1].to_csv("new.csv", index=False)
    found = table_of(run("predict", "model.kw", "new.csv").stdout)
    np.testing.assert_allclose(found.iloc[:, 2:], chances[rows], atol=1e-5)


def test_a_table_without_a_header_is_divided_alike(records):
    records.to_csv("bare.csv", index=False, header=False)
    flags = ["bare.csv", "--header=no", "--label-column=last"]
    run("fit", *flags, *QUICK, "-o", "bare.kw")
    run("fit", "t.csv", *QUICK, "-o", "model.kw")
    assert run("predict", "bare.kw", *flags).stdout == run("predict", "model.kw", "t.csv").stdout


def test_evaluate_tells_whether_the_text_matters():
    result = run("evaluate", "t.csv", *QUICK, "--kernel=review=linear", "--folds=2", "--json")
    facts = json.loads(result.stdout)
    assert (facts["views"]["review"], sum(facts["views"].values())) == (1, 5)
    assert facts["accuracy"] > 0.9
    assert "text in 'review'" in result.stderr


def test_the_text_model_reaches_the_estimator(monkeypatch):
    def fit(model, *_, **__):
        raise ValueError(model.transforms.model)

    monkeypatch.setattr(kw.MKMEDClassifier, "fit", fit)
    result = run("fit", "t.csv", "--text-model=encoder", "-o", "m.kw", status=1)
    assert "ValueError: encoder" in result.stderr
    assert "has none" in refusal("fit", "t.csv", "--drop=review", "--text-model=x", "-o", "m.kw")


def test_a_model_remembers_the_order_of_day_and_month(records):
    run("fit", "t.csv", *QUICK, "-o", "model.kw")
    row = records[3:4]
    assert row["bought"].item() == "02/09/2020"
    row.to_csv("new.csv", index=False)
    found = table_of(run("predict", "model.kw", "new.csv").stdout).iloc[:, 2:]
    model = kw.load("model.kw")
    np.testing.assert_allclose(found, model.predict_proba(records)[3:4], atol=1e-5)
    np.testing.assert_allclose(found, model.predict_proba(row), atol=1e-5)


def test_lists_that_pandas_reads_as_text_reach_a_model_as_lists(records):
    table = records.assign(embedding=[[k % 5, k / 9] for k in range(40)])
    table.to_csv("t.csv", index=False)
    run("fit", "t.csv", *QUICK, "-o", "model.kw")
    model = kw.load("model.kw")
    np.testing.assert_allclose(
        model.predict_proba(pd.read_csv("t.csv")), model.predict_proba(table)
    )
