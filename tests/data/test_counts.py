"""Read counts and shares: which tables are taken for them, and that depth is never a finding."""

import warnings

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, refusal, run, table_of
from scipy import sparse, stats
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import FunctionTransformer

import kernelweave as kw
from benchmarks.shared.reads import CLEAR_FOLD, simulated_reads, two_depths
from kernelweave._data.counts.reads import as_reads, thinned
from kernelweave._data.layout import Layout
from kernelweave._fit.reading import training_of
from kernelweave.transforms import Counts

READS = simulated_reads(np.random.default_rng(0))
SHARES = READS / READS.sum(axis=1, keepdims=True)
NAMES = [f"otu_{k}" for k in range(100)]
# Labels that alternate with the rank of the depth, and so do not follow it.
LEVEL = READS.sum(axis=1).argsort().argsort() % 2


def learned(X, views=None, transforms=None, y=LEVEL):
    return Layout.learn(X, views, training_of(X, y[: X.shape[0]], transforms))


def tables_in(X, views=None, transforms=None):
    return [table.columns.tolist() for table in learned(X, views, transforms)[0].counts]


def quick(**settings):
    return kw.MKMEDClassifier(kernels="rbf", c=4, n_jobs=1, **settings)


# The judgement


def like_counts():
    rng = np.random.default_rng(1)
    estimated = SHARES * rng.uniform(0.9, 1, SHARES.shape)
    return {
        "16S": READS,
        "shallow 16S": simulated_reads(rng, depth=250, spread=2),
        "rarefied": rng.multinomial(2000, SHARES),
        "shares": SHARES.astype(np.float32),
        "estimated percentages": 100 * estimated,
        "bulk RNA": simulated_reads(rng, 20, 1000, depth=10**6, spread=0.3),
        "per million": 10**6 * SHARES,
        "cells": sparse.csr_array(simulated_reads(rng, 80, 2000, depth=1000, spread=0.5)),
    }


def unlike_counts():
    rng = np.random.default_rng(2)
    zipf = 1 / np.arange(1, 301)
    zipf /= zipf.sum()
    words = rng.multinomial(rng.integers(50, 400, 80), zipf)
    letters = rng.choice(list("abcdefgh"), (300, 6))
    return {
        "genotypes": rng.binomial(2, rng.beta(0.3, 2, 5000), (80, 5000)),
        "one-hot": np.eye(5)[rng.choice(5, (80, 200), p=[0.9, 0.04, 0.03, 0.02, 0.01])].reshape(
            80, -1
        ),
        "words": words,
        "frequencies of words": words / words.sum(axis=1, keepdims=True),
        "long documents": pd.DataFrame(
            rng.multinomial(5000, zipf, 80), columns=list(map("".join, letters))
        ),
        "pixels": load_digits().data[:80] * 15,
        "logarithms": np.log1p(READS),
        "intensities": np.rint(1000 * rng.lognormal(size=(80, 100)) * rng.lognormal(size=100)),
        "measurements": np.rint(rng.normal(1, 0.1, (80, 60)) * rng.lognormal(3, 2, 60)),
        "topics": rng.dirichlet(np.ones(50), 80),
        "few columns": READS[:, :20],
        "few rows": READS[:5],
    }


def test_plain_counts_and_shares_are_found_and_nothing_else_is():
    for name, X in like_counts().items():
        assert tables_in(X) == [list(range(X.shape[1]))], name
    for name, X in unlike_counts().items():
        assert tables_in(X) == [], name


@pytest.mark.parametrize("counts", [READS, SHARES], ids=["reads", "shares"])
def test_columns_beside_the_counts_keep_their_values(counts):
    rng = np.random.default_rng(3)
    before = {"age": rng.integers(40, 70, 80), "sex": rng.integers(2, size=80)}
    after = {"bmi": rng.normal(25, 3, 80), "site": rng.integers(1, 4, 80)}
    X = pd.DataFrame(before | dict(zip(NAMES, counts.T, strict=True)) | after)
    with pytest.warns(
        UserWarning, match="read counts or shares, but for 'age', 'sex', 'bmi', 'site'"
    ):
        quick().fit(X, LEVEL)
    expected = X.to_numpy(float)
    expected[:, 2:-2] = SHARES
    np.testing.assert_allclose(learned(X)[1].tables[0], expected)
    typed = learned(X.assign(clinic=np.tile(["a", "b"], 40)), {"both": slice(None)})[1].tables[0]
    np.testing.assert_allclose(typed.frame.iloc[:, :-1], expected)
    with pytest.warns(UserWarning, match="do not look it: 'age', 'sex', 'bmi', 'site'"):
        quick(transforms=Counts()).fit(X, LEVEL)


def test_a_views_own_transform_decides():
    for own in ("passthrough", FunctionTransformer()):
        np.testing.assert_array_equal(learned(READS, transforms={"all": own})[1].tables[0], READS)
    few = READS[:, :10] + 1
    with warnings.catch_warnings(action="error"):
        quick(transforms={"all": Counts()}).fit(few, LEVEL)
    np.testing.assert_allclose(learned(few, transforms=Counts())[1].tables[0].sum(axis=1), 1)
    with pytest.raises(ValueError, match="View 'all' is taken for counts or shares, but holds -1"):
        quick(transforms=Counts()).fit(READS - 1, LEVEL)


# Totals


@pytest.mark.parametrize("transforms", [None, Counts()], ids=["judged", "declared"])
def test_totals_span_the_whole_table_and_no_more(transforms):
    X = pd.DataFrame(READS, columns=NAMES)
    sets = {"one": NAMES[3:4], "adjacent": NAMES[10:50], "scattered": NAMES[::7]}
    layout, sample = learned(X, sets, transforms)
    for view, table in enumerate(sample.tables):
        np.testing.assert_allclose(table, SHARES[:, layout.positions(view)])
    with pytest.raises(ValueError, match="span the whole table"):
        layout.read(X[NAMES[:99]], "predict")

    other = simulated_reads(np.random.default_rng(4), depth=10**5)
    views = {"taxa": slice(0, 100), "genes": slice(100, 200)}
    expected = [list(range(100)), list(range(100, 200))]
    assert tables_in(np.hstack([READS, other]), views, transforms) == expected


def test_absent_columns_and_rows_leave_the_other_shares_about_as_they_were():
    layout, _ = learned(pd.DataFrame(READS, columns=NAMES))
    usual = pd.DataFrame([SHARES.mean(axis=0)], columns=NAMES)
    with pytest.warns(UserWarning, match="lacks 50"):
        (table,) = layout.read(usual[NAMES[:50]] * 7, "predict", allow_absent=True).tables
    np.testing.assert_allclose(table[:, :50], usual.iloc[:, :50])
    assert np.isnan(table[:, 50:]).all()
    assert not layout.read(usual * 0, "predict").tables[0].any()


def test_a_signature_hands_on_shares_of_the_whole_table():
    signature = kw.Signature(size=3).fit(READS, LEVEL)
    np.testing.assert_allclose(signature.transform(READS), SHARES[:, signature.get_support()])


# Size factors


def bloom(rise, width=100, spread=1, depth=20000):
    """Counts in which only the first column, a common one, follows the labels."""
    rng = np.random.default_rng(1)
    y = rng.random(200) < 0.5
    levels = np.exp(rng.normal(0, spread, width) + rng.normal(0, 0.4, (200, width)))
    levels[:, 0] = 0.15 * levels.sum(axis=1).mean() * rng.lognormal(rise * y, 0.4)
    return rng.multinomial(depth, levels / levels.sum(axis=1, keepdims=True)), y


def markers(X, y, views=None):
    with warnings.catch_warnings(action="ignore"):
        return kw.Signature(views).fit(X, y).table_["feature"].tolist()


def test_one_rising_column_makes_no_markers_of_the_others():
    assert markers(*bloom(0)) == []
    X, y = bloom(1)
    assert markers(X, y) == ["0"]
    assert markers(X / 20000, y) == ["0"]
    X = pd.DataFrame(X, columns=NAMES).assign(clinic=np.tile(["a", "b"], 100))
    X.iloc[::7, 5] = np.nan
    assert markers(X, y) == ["otu_0"]
    result = kw.evaluate(quick(), X, y, folds=2, signature=True)
    assert result.signature["feature"].tolist() == ["otu_0"]


def test_nor_do_the_zeros_that_it_leaves_in_a_sparse_table():
    X, y = bloom(3, width=400, spread=2, depth=1000)
    assert np.mean(X == 0) > 0.6
    assert markers(X, y) == ["0"]
    assert markers(sparse.csr_array(X), y) == ["0"]


def test_size_factors_span_the_whole_table():
    X, y = bloom(1)
    X[:, 1:4] *= 1 + y[:, None]
    X = pd.DataFrame(X, columns=NAMES)
    assert sorted(markers(X, y, {"risen": NAMES[1:4]})) == NAMES[1:4]
    assert markers(X, y, {"steady": NAMES[4:9], "more": NAMES[7:20]}) == []


# Thinning


def test_reads_are_recovered_from_any_multiple_of_them():
    row = np.array([2, 3, 7, 7, 12, 40, 41, 900, 15000])
    for values in (row * 1.0, row / row.sum(), np.round(row / 3.7, 6)):
        np.testing.assert_array_equal(as_reads(values), row)
    assert as_reads(np.random.default_rng(0).lognormal(size=30)) is None


def test_a_thinned_row_is_distributed_as_one_that_was_read_to_that_depth():
    rng = np.random.default_rng(5)
    shares = np.append(0.9, np.full(100, 0.001))
    deep = [thinned(row[row > 0] * 1.0, 500) for row in rng.multinomial(4000, shares, 300)]
    shallow = rng.multinomial(500, shares, 300)
    kinds = list(map(np.count_nonzero, deep)), np.count_nonzero(shallow, axis=1)
    assert stats.ks_2samp(*kinds).pvalue > 0.05


def shares_learned(X, y):
    return learned(X, transforms=Counts(), y=y)[0].counts[0].shares


def test_thinning_hides_a_rare_class_and_spares_the_reads_of_most_rows():
    rng = np.random.default_rng(10)
    reads = simulated_reads(rng, 300)
    y = np.arange(300) < 20
    reads[y] = rng.binomial(reads[y], 0.5)
    kinds = np.count_nonzero(shares_learned(reads, y)(reads, "X"), axis=1)
    assert stats.mannwhitneyu(kinds[y], kinds[~y]).pvalue > 0.05

    reads[:8] = rng.binomial(reads[:8], 0.02)  # failed samples
    assert shares_learned(reads, y).depth > 500
    assert shares_learned(READS, LEVEL).depth is None


def test_totals_without_reads_are_tested_and_rounding_is_no_depth():
    rng = np.random.default_rng(11)
    estimated = SHARES * rng.uniform(0.9, 1, SHARES.shape)
    with pytest.warns(UserWarning, match="alone predict the label.*no whole reads"):
        kw.evaluate(quick(transforms=Counts()), estimated * (1 + LEVEL[:, None]), LEVEL, folds=2)
    percentages = np.round(estimated * (100 - 2 * LEVEL[:, None]), 2)
    assert shares_learned(percentages, LEVEL).depth is None


def test_a_prediction_depends_on_neither_the_total_nor_the_batch_nor_the_format(tmp_path):
    X, y = two_depths(np.random.default_rng(6), READS, CLEAR_FOLD)
    kw.save(quick().fit(X, y), tmp_path / "model.kw")
    model = kw.load(tmp_path / "model.kw")
    scores = quick().fit(X, y).decision_function(X)
    factors = np.random.default_rng(0).lognormal(size=(80, 1))
    for same in (X, X * factors, sparse.csr_array(X)):
        np.testing.assert_allclose(model.decision_function(same), scores, atol=1e-4)
    np.testing.assert_allclose(model.decision_function(X[7:8]), scores[7:8], atol=1e-4)
    parts = [kw.inspection.explain(model, rows[:3]) for rows in (X, X * factors)]
    pd.testing.assert_frame_equal(*parts)


# Representations


def test_a_rare_kind_counts_beside_common_ones_and_a_large_column():
    rng = np.random.default_rng(12)
    y = np.arange(160) % 2
    levels = np.linspace(6, 0, 40) + rng.normal(scale=0.5, size=(160, 40))
    levels[:, -10:] += 1.5 * y[:, None]
    reads = rng.poisson(10 * np.exp(levels))
    X = np.column_stack([reads, rng.lognormal(12, 1, 160)])
    model = quick().fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.9
    names = kw.MKMEDClassifier(weights="uniform", c=4).fit(X[:80], y[:80]).kernel_names_
    assert {"all:laplacian(fourthroot)", "all:laplacian(quantile)"} <= set(names)


def test_a_named_kernel_sees_the_fourth_roots_of_the_shares():
    by_hand = quick(transforms="passthrough", scale=None).fit(SHARES**0.25, LEVEL)
    expected = by_hand.decision_function(SHARES**0.25)
    for X in (READS, sparse.csr_array(READS)):
        np.testing.assert_allclose(quick().fit(X, LEVEL).decision_function(X), expected, atol=1e-3)


# Two depths


def findings(seed, fold, transforms=None):
    """Whether a draw is above chance, and whether it has a signature."""
    rng = np.random.default_rng(seed)
    X, y = two_depths(rng, simulated_reads(rng, spread=0.5), fold)
    above_chance = kw.evaluate(quick(transforms=transforms), X, y, folds=3).above_chance
    return above_chance, kw.Signature(transforms=transforms).fit(X, y).get_support().any()


@pytest.mark.filterwarnings("ignore:.*alone predict the label")
def test_depth_is_no_finding_and_hides_none():
    assert findings(0, 1, "passthrough") == (True, True)
    assert np.sum([findings(seed, 1) for seed in range(1, 5)], axis=0).max() <= 1
    assert findings(0, CLEAR_FOLD) == (True, True)


def test_clusters_do_not_follow_the_depth():
    rng = np.random.default_rng(7)
    X, y = two_depths(rng, simulated_reads(rng, spread=0.1))
    agreements = [
        adjusted_rand_score(y, kw.MKLClustering(n_clusters=2, transforms=own).fit_predict(X))
        for own in (None, "passthrough")
    ]
    assert agreements[0] < 0.1 < agreements[1]


def test_an_evaluation_says_when_the_totals_predict_the_label():
    X, y = two_depths(np.random.default_rng(8), READS)
    with pytest.warns(UserWarning, match="row totals that alone predict the label"):
        kw.evaluate(quick(), X, y, folds=2)
    with warnings.catch_warnings(record=True) as caught:
        kw.evaluate(quick(), READS, LEVEL, folds=2)
    assert not any("alone predict" in str(warning.message) for warning in caught)


# The command line


def test_the_command_line_declares_counts_and_locks_a_panel_of_them(tmp_path):
    X, y = two_depths(np.random.default_rng(9), READS, CLEAR_FOLD)
    ids = pd.Index([f"S{k}" for k in range(80)], name="sample")
    X = pd.DataFrame(X, ids, NAMES)
    X.to_csv(tmp_path / "taxa.csv")
    (3 * X).to_csv(tmp_path / "new.csv")
    pd.Series(np.array(["a", "b"])[y], ids, name="y").to_csv(tmp_path / "y.csv")
    path = tmp_path / "model.kw"
    fit = ["fit", f"--view=taxa={tmp_path}/taxa.csv", f"--labels={tmp_path}/y.csv", "-o", path]

    assert "looks like read counts" in run(*fit, *QUICK).stderr
    assert "read counts" not in run(*fit, *QUICK, "--counts=none").stderr
    assert "--counts otus is no view" in refusal(*fit, "--counts=otus")
    assert "read counts" not in run(*fit, *QUICK, "--counts=taxa", "--signature=3").stderr
    found = table_of(run("predict", path, f"--view=taxa={tmp_path}/new.csv").stdout)
    expected = kw.load(path).predict_proba(X.add_prefix("taxa:"))
    np.testing.assert_allclose(found.iloc[:, -2:], expected, atol=1e-5)
