import json

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, run, table_of, write_study
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from synthetic import make_records

import kernelweave as kw


def planted(n_rows=120, width=300, seed=0):
    X, y = np.random.default_rng(seed).normal(size=(n_rows, width)), np.arange(n_rows) % 2
    X[:, [3, 250]] += np.outer(y, [1.5, -1.5])
    return pd.DataFrame(X).add_prefix("g"), np.array(["healthy", "ill"])[y]


def test_it_names_the_planted_markers_across_views():
    X, y = planted()
    signature = kw.Signature({"rna": slice(0, 200), "protein": slice(200, 300)}).fit(X, y)
    table = signature.table_.sort_values("view")
    assert table.iloc[:, :3].values.tolist() == [
        ["protein", "g250", "down in ill"],
        ["rna", "g3", "up in ill"],
    ]
    assert table["stability"].min() > 0.9
    assert table["q_value"].max() < 1e-4
    assert signature.get_feature_names_out().tolist() == ["g3", "g250"]
    np.testing.assert_array_equal(signature.transform(X.iloc[:, ::-1]), X[["g3", "g250"]])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_number_keeps_exactly_that_many(form):
    X, y = planted()
    signature = kw.Signature(size=7).fit(form(X.to_numpy()), y)
    assert signature.transform(form(X.to_numpy())).shape == (120, 7)
    assert signature.get_support()[[3, 250]].all()


def test_noise_gets_nothing_and_scores_as_chance():
    X, y = planted(60)
    shuffles = [np.random.default_rng(seed).permutation(y) for seed in range(12)]
    assert sum(len(kw.Signature().fit(X, labels).table_) > 0 for labels in shuffles) <= 1
    pipeline = make_pipeline(kw.Signature(size=5), LogisticRegression())
    assert cross_val_score(pipeline, X, shuffles[0], cv=3).mean() < 0.65


def test_repeats_of_a_patient_are_not_evidence():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 6)
    X = rng.normal(size=(20, 200))[groups] + rng.normal(size=(120, 200)) / 5
    assert len(kw.Signature().fit(X, groups % 2).table_) > 5
    assert len(kw.Signature().fit(X, groups % 2, groups=groups).table_) == 0


def test_a_curved_marker_is_found_and_a_near_copy_passed_over():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 50))
    X[:, 2] = X[:, 1] + rng.normal(size=200) / 20
    table = kw.Signature().fit(X, X[:, 0] ** 2 + 1.5 * X[:, 1]).table_
    assert sorted(table["direction"]) == ["extreme", "up"]


def test_raw_columns_stay_raw():
    frame, y = make_records(60)
    signature = kw.Signature(size=1).fit(frame, y)
    assert list(signature.transform(frame)) == ["review"]


def test_evaluate_scores_the_panel_and_writes_its_table(tmp_path):
    files = [*write_study(tmp_path, *make_tables(gaps=(3, 0))), *QUICK, "--folds", 2, "--json"]
    facts = json.loads(run("evaluate", *files, "--signature", tmp_path / "panel.csv").stdout)
    table = table_of((tmp_path / "panel.csv").read_text())
    assert set(table["view"]) == {"rna"}
    assert table["feature"].tolist() == [row["feature"] for row in facts["signature"]]
    assert facts["methods"]["signature"]["accuracy"] > 0.8
    assert list(facts["signature_scores"]) == ["1", "2", "5"]
    assert len(json.loads(run("evaluate", *files, "--signature", 6).stdout)["signature"]) == 6
