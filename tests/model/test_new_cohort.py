"""Rows that differ from the training rows are warned of, and ordinary ones are not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, refusal, run, write_study
from scipy import sparse

import kernelweave as kw

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(6, 1, (400, 60))).add_prefix("g")
Y = (X["g0"] > 6).to_numpy()
VIEWS = {"rna": slice(0, 55), "clinical": slice(55, 60)}


@pytest.fixture(scope="module")
def model():
    return kw.MKMEDClassifier(VIEWS, kernels="rbf", c=4).fit(X[:100], Y[:100])


@pytest.mark.parametrize("n_rows", [1, 5, 100])
def test_unlogged_values_and_gaps_are_warned_of(model, n_rows):
    new = X[100 : 100 + n_rows].copy()
    new.iloc[:, :55] = 2 ** new.iloc[:, :55]
    with pytest.warns(UserWarning, match="'rna' lies far from its training data"):
        model.predict(new)
    new.iloc[:, :55] = np.where(np.arange(55) < 5, 6, np.nan)
    with pytest.warns(UserWarning, match="'rna' is mostly gaps"):
        model.predict(new)


@pytest.mark.parametrize("shrink", [np.log, lambda X: X / 1000])
def test_values_that_have_shrunk_are_warned_of(shrink):
    skewed = np.exp(X)
    model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(skewed[:100], Y[:100])
    with pytest.warns(UserWarning, match="lies far from its training data"):
        model.predict(shrink(skewed[100:120]))


@pytest.mark.parametrize("n_train", [12, 100])
@pytest.mark.parametrize("form", [np.array, np.exp, lambda X: sparse.csr_array(X * (X > 7))])
def test_ordinary_rows_raise_no_warning(n_train, form):
    table = form(X.to_numpy())
    model = kw.MKMEDClassifier(VIEWS, kernels="rbf", c=4).fit(table[:n_train], Y[:n_train])
    with warnings.catch_warnings(record=True) as noted:
        warnings.simplefilter("always")
        for rows in [slice(100, 400), *(slice(k, k + 1) for k in range(100, 140))]:
            model.predict(table[rows])
    assert noted == []


def test_absent_columns_are_refused_or_count_as_missing(model):
    fewer = X[100:].drop(columns="g7")
    with pytest.raises(ValueError, match="allow_absent_columns"):
        model.predict(fewer)
    with pytest.warns(UserWarning, match="g7"):
        found = model.set_params(allow_absent_columns=True).decision_function(fewer)
    np.testing.assert_allclose(found, model.decision_function(X[100:].assign(g7=np.nan)))


def test_absent_columns_by_command(tmp_path):
    rna, protein, labels = make_tables()
    files = write_study(tmp_path, rna, protein, labels)
    run("fit", *files, *QUICK, "-o", model := tmp_path / "model.kw")
    write_study(tmp_path, rna.assign(MYC=np.nan), protein, labels)
    expected = run("predict", model, *files[:2]).stdout
    write_study(tmp_path, rna.drop(columns="MYC"), protein, labels)
    assert "--allow-absent-columns" in refusal("predict", model, *files[:2])
    assert run("predict", model, *files[:2], "--allow-absent-columns").stdout == expected
