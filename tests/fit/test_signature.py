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


TELLING = ["sturdy", "lovely", "broken", "refund"]


def make_notes(n_rows=90):
    """Each note has one of its class's two telling words, among words that say nothing."""
    random = np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    filler = ["the", "box", "came", "today", "with", "price", "colour", "friend", "parcel", "size"]
    telling = np.array(TELLING)[2 * y + random.integers(2, size=n_rows)]
    notes = [" ".join([*random.choice(filler, 6), word]) for word in telling]
    return pd.DataFrame({"note": notes, "noise": random.normal(size=n_rows)}), y


def test_each_word_of_a_text_is_a_feature():
    X, y = make_notes()
    signature = kw.Signature(size=4).fit(X, y)
    assert sorted(signature.table_["feature"]) == sorted(f"note: {word}" for word in TELLING)
    assert list(signature.transform(X).columns) == ["note"]
    with pytest.raises(ValueError, match="size is 5000, but the views have only"):
        kw.Signature(size=5000).fit(X, y)


def test_a_panel_of_words_is_scored_on_those_words_alone():
    X, y = make_notes()
    result = kw.evaluate(kw.MKMEDClassifier(c=4), X, y, folds=2, signature=4)
    assert len(result.signature) == 4
    assert result.summary.loc["signature", "accuracy"] > 0.95
    # One word is in only half of its class, though the whole text tells every class.
    assert result.signature_scores[1].mean() < 0.85


def test_each_entry_of_a_list_is_a_feature_and_categories_count_once():
    random = np.random.default_rng(0)
    spectra = random.normal(size=(90, 8))
    grade = random.choice(["a", "b", "c"], 90)
    y = spectra[:, 2] + spectra[:, 5] + 2.0 * (grade == "a") - 2.0 * (grade == "b")
    X = pd.DataFrame({"spectrum": list(spectra), "grade": grade})
    features = kw.Signature(size=3).fit(X, y).table_["feature"]
    assert sorted(features.str.split("=").str[0]) == ["grade", "spectrum[2]", "spectrum[5]"]
