"""What an evaluation says of chance, and of the user's own question."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, refusal, run, table_of, write_study
from scipy import stats
from sklearn import metrics
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from synthetic import make_smooth, make_views

import kernelweave as kw
from kernelweave._data.sampling import permuted_rows
from kernelweave._evaluation.intervals import paired_margin
from kernelweave._runtime import workers


def quick(views=None):
    return kw.MKMEDClassifier(views, kernels="rbf", c=4)


def test_a_difference_allows_for_overlapping_folds_and_for_lucky_ones():
    means = np.array([0.0, 0.1, 0.3, 0.2, -0.1])
    margin = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * means.var(ddof=1))
    assert paired_margin(means, np.zeros(100), 1 / 4) == pytest.approx(margin)
    gains = np.array([1.0, 1, -1, *[0] * 17] * 5)
    assert paired_margin(np.full(5, 0.05), (gains - 0.05) / 100, 1 / 4) > 0.05


def test_a_perfect_score_on_few_rows_still_has_a_wide_interval():
    result = kw.evaluate(quick(), *make_views(12, gaps=(9, 9))[:2], folds=3)
    assert result.summary["accuracy"].item() == 1
    assert all(low < 0.8 and high == 1 for low, high in result.intervals.values())


def test_repeated_rows_and_repeated_folds_do_not_narrow_the_interval():
    X, y, _ = make_views(40, gaps=(0.7, 0.7))
    plain, rows = np.ptp(kw.evaluate(GaussianNB(), X, y).interval), np.repeat(np.arange(40), 5)
    assert np.ptp(kw.evaluate(GaussianNB(), X[rows], y[rows], groups=rows).interval) > 0.85 * plain
    assert np.ptp(kw.evaluate(GaussianNB(), X, y, repeats=5).interval) > 0.85 * plain


def test_noise_is_called_noise_first_and_nothing_is_named():
    X, y, views = make_views(60, gaps=(0, 0), seed=1)
    result = kw.evaluate(quick(views), X, y, folds=3)
    assert result.to_dict()["above_chance"] is False
    assert str(result).startswith("The model is not above chance")
    assert "best view" not in str(result)
    assert "weights" not in str(result)


def test_permutations_refit_the_selection():
    X, y = np.random.default_rng(0).normal(size=(40, 500)), np.arange(40) % 2
    model = make_pipeline(SelectKBest(k=5), GaussianNB())
    assert kw.evaluate(model, X, y, folds=2, permutations=19).p_value > 0.1
    X[:, 0] += 4 * y
    result = kw.evaluate(model, X, y, folds=2, permutations=19)
    assert (result.p_value, result.above_chance) == (0.05, True)


def test_permutations_respect_groups():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(12), np.arange(12) % 3 + 1)
    by_group = (groups % 2)[permuted_rows(groups % 2, groups, random)]
    assert pd.Series(by_group).groupby(groups).nunique().max() == 1
    assert (by_group != groups % 2).any()
    pairs = np.arange(24) // 2
    assert (permuted_rows(np.arange(24) % 2, pairs, random) % 2).reshape(12, 2).std(axis=1).all()


@pytest.mark.parametrize("sizes", [(39, 40, 41), (40, 40), (20, 21, 22, 23, 24, 25)])
def test_permutations_shuffle_the_labels_within_each_site(sizes):
    random = np.random.default_rng(0)
    sites = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    y = random.random(len(sites)) < 0.3 + 0.4 * (sites % 2)
    draws = np.array([permuted_rows(y, sites, random) for _ in range(400)])
    assert (np.sort(draws) == np.arange(len(y))).all()
    assert (sites[draws] == sites).all()
    shares = pd.Series(y).groupby(sites).transform("mean")
    np.testing.assert_allclose(y[draws].mean(axis=0), shares, atol=0.1)


@pytest.mark.filterwarnings("ignore:The class")
def test_scores_that_a_fold_cannot_define_are_pooled():
    X, y, _ = make_views(24, gaps=(2, 2))
    y[:2] = 2
    result = kw.evaluate(quick(), X, y)
    truth, predicted = result.predictions["label"], result.predictions["prediction"]
    found = result.summary.iloc[0]
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))


def test_the_metric_drives_the_verdict_and_unequal_classes_lead_with_balance():
    X, y, views = make_views(120, 4, gaps=(3, 1))
    result = kw.evaluate(quick(views), X, y == 0, folds=3)
    assert result.metric == "accuracy"
    assert str(result).split("\n")[2].split()[0] == "balanced"
    result = kw.evaluate(quick(views), X, y == 0, folds=3, metric="roc_auc", reference="b")
    areas = result.summary["auc"]
    assert result.differences["MKMED"].mean == pytest.approx(areas["MKMED"] - areas["a alone"])
    assert result.against_reference.mean == pytest.approx(areas["MKMED"] - areas["b alone"])
    assert result.interval == result.intervals["auc"]
    with pytest.raises(ValueError, match="not one of this task's"):
        kw.evaluate(quick(views), X, y, metric="rmse")


def test_a_lower_error_is_better():
    X, y, views = make_smooth(200)
    result = kw.evaluate(kw.MKLRegressor(views, kernels="rbf"), X, y, metric="mae", folds=3)
    assert result.differences["MKL"].verdict == "better"


def test_two_classes_have_scikit_learns_detection_scores():
    X, y, _ = make_views(90, gaps=(0.6, 0.6))
    result = kw.evaluate(LogisticRegression(), X[:50], y[:50], test=(X[50:], y[50:]), positive=0)
    table, found = result.predictions, result.summary.iloc[0]
    truth, claimed = table["label"] == 0, table["prediction"] == 0
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(truth, claimed))
    assert found["specificity"] == pytest.approx(metrics.recall_score(~truth, ~claimed))
    assert found["precision"] == pytest.approx(metrics.precision_score(truth, claimed))
    expected = metrics.average_precision_score(truth, table["p(0)"])
    assert found["average_precision"] == pytest.approx(expected)


def test_a_threshold_meets_its_target_on_new_rows():
    X, y, views = make_views(3000, gaps=(0.6, 0.6))
    model = quick(views).fit(X[:400], y[:400])
    for code, name in enumerate(["specificity", "sensitivity"]):
        predicted = model.predict(X[400:], threshold=model.threshold_for(**{name: 0.95}))
        assert np.mean(predicted[y[400:] == code] == code) == pytest.approx(0.95, abs=0.03)


def test_a_threshold_by_command(tmp_path):
    rna, protein, labels = make_tables(150, gaps=(1, 0))
    files = write_study(tmp_path, rna, protein, labels := labels.replace("her2", "luminal"))
    asked = ["--threshold", "sensitivity=0.9", "--positive", "basal"]
    methods = json.loads(run("evaluate", *files, *QUICK, *asked, "--json").stdout)["methods"]
    assert (
        methods["MKMED"]["sensitivity"] < 0.8 < methods["MKMED at 90% sensitivity"]["sensitivity"]
    )
    run("fit", *files, *QUICK, "-o", model := tmp_path / "model.kw")
    table = table_of(run("predict", model, *files[:2], *asked).stdout)
    assert (table["prediction"][labels.to_numpy() == "basal"] == "basal").mean() >= 0.9
    table = table_of(run("predict", model, *files[:2], "--threshold", 0.2).stdout)
    assert ((table["p(luminal)"] >= 0.2) == (table["prediction"] == "luminal")).all()
    assert "sensitivity=0.9" in refusal("predict", model, *files[:2], "--threshold", "recall")


def test_any_estimator_is_scored_on_the_same_splits():
    X, y, views = make_views(60, 3)
    result = kw.evaluate({"ours": quick(views), "svm": SVC()}, X, y, folds=3)
    expected = cross_val_score(SVC(), X, y, cv=result.splits).mean()
    assert result.summary.loc["svm", "accuracy"] == pytest.approx(expected)
    assert "ours against svm" in str(result)


@pytest.mark.parametrize("model", [GaussianNB(), Ridge()])
def test_baselines_learn(model):
    X, y, _ = make_views(50, gaps=(3, 3))
    result = kw.evaluate(model, X, y, train_size=0.6, repeats=1, baselines=True)
    assert result.summary.index[1:].tolist() == [
        "elastic net",
        "random forest",
        "gradient boosting",
    ]
    assert result.summary.iloc[:, 0].min() > 0.7


def test_other_processes_change_nothing(monkeypatch):
    X, y, views = make_views(40)
    alone = kw.evaluate(quick(views).set_params(n_jobs=1), X, y, folds=2, permutations=3)
    monkeypatch.setattr(workers, "_SECONDS_TO_START", 1e-9)
    shared = kw.evaluate(quick(views).set_params(n_jobs=2), X, y, folds=2, permutations=3)
    assert shared.to_dict() == alone.to_dict()


def test_a_difference_of_shares_stays_within_their_range():
    # View b is right in two groups and wrong in the third, so the gains differ widely.
    y = np.arange(36) % 2
    groups = np.arange(36) // 12
    signal = np.column_stack([y, np.where(groups == 0, 1 - y, y)])
    X = signal + np.random.default_rng(0).normal(0, 0.05, (36, 2))
    result = kw.evaluate(quick({"a": [0], "b": [1]}), X, y, groups=groups, reference="b")
    gain = result.against_reference
    assert gain.low < gain.mean < gain.high == 1


def test_a_model_in_nested_pipelines_gets_the_groups_and_gives_its_weights():
    class NeedsGroups(kw.MKMEDClassifier):
        def fit(self, X, y, groups=None):
            assert groups is not None
            return super().fit(X, y, groups=groups)

    X, y, views = make_views(40, gaps=(2, 0))
    model = make_pipeline("passthrough", make_pipeline(NeedsGroups(views, kernels="rbf", c=4)))
    result = kw.evaluate(model, X, y, groups=np.arange(40) // 4, folds=2)
    assert list(result.view_weights) == list(views)


@pytest.mark.parametrize("split", [(range(20), []), (np.arange(20), np.arange(0)), ([], range(20))])
def test_a_split_with_an_empty_side_is_refused(split):
    X, y, _ = make_views(30)
    with pytest.raises(ValueError, match="Split 1 needs rows both to train on and to test"):
        kw.evaluate(Ridge(), X, y, splits=[split])


def test_one_tested_group_leaves_an_error_unbounded():
    X, _, _ = make_views(60)
    splits = [(np.arange(40), np.arange(40, 60))]
    result = kw.evaluate(Ridge(), X[:, 1:], X[:, 0], groups=np.arange(60) // 20, splits=splits)
    assert result.interval == (-np.inf, 1)
