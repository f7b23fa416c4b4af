import json

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, refusal, run, table_of, write_study
from scipy import sparse
from sklearn.model_selection import ShuffleSplit, cross_validate
from synthetic import make_views

import kernelweave as kw


def quick(views, **settings):
    return kw.MKMEDClassifier(views=views, kernels="rbf", c=4, **settings)


@pytest.fixture
def study(tmp_path):
    return [*write_study(tmp_path, *make_tables()), "--kernel", "rbf", "-c", "4"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_are_scikit_learns_for_the_method_and_each_baseline(n_classes):
    X, y, views = make_views(60, n_classes, gaps=(1.0, 0.5))
    result = kw.evaluate(quick(views), X, y, folds=3)
    metrics = {"accuracy": "accuracy", "balanced_accuracy": "balanced_accuracy"}
    metrics |= {"macro_f1": "f1_macro", "auc": "roc_auc_ovr"}
    peers = {"MKMED": quick(views), "plain average": quick(views, weights="uniform")}
    peers |= {f"{name} alone": quick({name: columns}) for name, columns in views.items()}
    assert list(result.summary.index) == list(peers)
    for name, peer in peers.items():
        expected = cross_validate(peer, X, y, cv=result.splits, scoring=metrics)
        own = result.scores[result.scores["method"] == name]
        for metric in metrics:
            np.testing.assert_allclose(own[metric], expected[f"test_{metric}"])


def test_regression_scores_are_scikit_learns():
    X, _, views = make_views(60)
    y, model = X[:, 0] + X[:, 5], kw.MKLRegressor(views=views, kernels="linear", C=10)
    result = kw.evaluate(model, sparse.coo_array(X), y, splits=ShuffleSplit(3, random_state=0))
    metrics = {"r2": "r2", "rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error"}
    expected = cross_validate(model, X, y, cv=result.splits, scoring=metrics)
    own = result.scores[result.scores["method"] == "MKL"]
    for metric in metrics:
        np.testing.assert_allclose(own[metric], np.abs(expected[f"test_{metric}"]), atol=1e-3)


def test_precomputed_kernels_score_as_the_features_do():
    X, y, views = make_views(60)
    stack = np.stack([X[:, own] @ X[:, own].T for own in views.values()], axis=-1)
    settings = {"c": 4, "weights": "uniform", "calibrate": False, "tol": 1e-6}
    features = kw.MKMEDClassifier(views=views, kernels="linear", scale=None, **settings)
    kernels = kw.MKMEDClassifier(views={"a": [0], "b": [1]}, kernels="precomputed", **settings)
    summaries = [kw.evaluate(*own, y).summary for own in ((features, X), (kernels, stack))]
    pd.testing.assert_frame_equal(*summaries)


def test_combining_helps_only_when_the_views_complement_each_other():
    rng = np.random.default_rng(0)
    y = np.arange(160) % 4
    X = 4 * np.c_[y % 2, y // 2] + rng.normal(size=(160, 2))
    views = {"a": [0], "b": [1]}
    assert "combining views helps" in str(kw.evaluate(quick(views), X, y))
    assert "no clear difference" in str(kw.evaluate(quick(views), X, y % 2))


@pytest.mark.parametrize("way", [{"folds": 4, "repeats": 2}, {"train_size": 0.5, "repeats": 8}])
def test_groups_stay_whole_so_that_memorising_them_earns_nothing(way):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 3)
    X, y = rng.normal(size=(40, 8))[groups] + rng.normal(size=(120, 8)) / 50, groups % 2
    result = kw.evaluate(quick(None), X, y, groups=groups, **way)
    assert len(result.splits) == 8
    assert not any(set(groups[train]) & set(groups[test]) for train, test in result.splits)
    assert result.summary["accuracy"].item() < 0.7
    assert kw.evaluate(quick(None), X, y).summary["accuracy"].item() > 0.9


def test_train_size_keeps_the_classes_shares():
    X, y, _ = make_views(90, n_classes=3)
    result = kw.evaluate(quick(None), X, y, train_size=12, repeats=3)
    assert [np.bincount(y[train]).tolist() for train, _ in result.splits] == [[4, 4, 4]] * 3


def test_missing_views_that_give_the_label_away_are_warned_of(recwarn):
    X, y, views = make_views(80)
    X[::4, views["b"]] = np.nan
    kw.evaluate(quick(views), X, y, folds=2)
    assert not [own for own in recwarn if "pattern" in str(own.message)]
    X[y == 1, views["b"]] = np.nan
    with pytest.warns(UserWarning, match="pattern of missing views alone predicts"):
        result = kw.evaluate(quick(views), X, y, folds=2)
    assert result.summary.loc["b alone", "accuracy"] == 0.5


def test_a_class_that_some_test_folds_lack_is_warned_of(recwarn):
    X, y, views = make_views(40)
    y[:3] = 2
    kw.evaluate(quick(views), X, y, folds=3)
    assert not recwarn
    with pytest.warns(UserWarning, match="class 2 is absent from 2 of the 5 test folds"):
        kw.evaluate(quick(views), X, y, folds=5)


def test_a_class_of_one_sample_is_warned_of():
    X, y, views = make_views(40)
    y[0] = 2
    with pytest.warns(UserWarning, match="no training sample of 2"):
        result = kw.evaluate(quick(views), X, y, folds=2)
    assert result.summary.notna().all().all()


def test_json_scores_and_predictions_agree(study, tmp_path):
    paths = [tmp_path / name for name in ("scores.csv", "predictions.csv")]
    facts = json.loads(
        run("evaluate", *study, "--json", "--scores", paths[0], "--predictions", paths[1]).stdout
    )
    scores, predictions = (table_of(path.read_text()) for path in paths)
    labels = make_tables()[2]
    assert sorted(predictions["sample"]) == list(labels.index)
    assert list(predictions["label"]) == list(labels[predictions["sample"]])
    right = predictions["label"] == predictions["prediction"]
    assert facts["accuracy"] == pytest.approx(right.mean())
    by_method = scores.groupby("method")["accuracy"].mean().to_dict()
    assert {n: own["accuracy"] for n, own in facts["methods"].items()} == pytest.approx(by_method)
    assert facts["against_best_view"]["baseline"] == "rna alone"


def test_the_order_of_rows_changes_nothing(study, tmp_path):
    before = run("evaluate", *study, "--json").stdout
    tables = [own.sample(frac=1, random_state=k) for k, own in enumerate(make_tables())]
    write_study(tmp_path, *tables)
    assert run("evaluate", *study, "--json").stdout == before


def test_saved_splits_repeat_the_scores(study, tmp_path):
    path, flags = tmp_path / "splits.csv", ["--train-size", 0.4, "--repeats", 3, "--json"]
    first = json.loads(run("evaluate", *study, *flags, "--save-splits", path).stdout)
    second = json.loads(run("evaluate", *study, "--splits", path, "--json").stdout)
    assert first["methods"] == second["methods"]


@pytest.mark.parametrize(
    ("column", "values", "tested"),
    [
        ("is_test", [False, False, True], [15]),
        ("fold", [1, 2, 3], [15] * 3),
        ("set", ["Train", "test", ""], [15]),
    ],
)
def test_splits_from_a_column(tmp_path, column, values, tested):
    rna, protein, labels = make_tables()
    files = write_study(tmp_path, rna.assign(**{column: values * 15}), protein, labels)
    result = run("evaluate", *files, *QUICK, "--splits", column, "--predictions", tmp_path / "p")
    assert "view rna: 4 columns" in result.stderr
    assert table_of((tmp_path / "p").read_text()).groupby("split").size().tolist() == tested


def test_a_separate_test_set_that_lacks_a_view(tmp_path):
    rna, protein, labels = make_tables()
    files = write_study(tmp_path, rna[:30], protein[:30], labels[:30])
    rna[30:].iloc[:, ::-1].to_csv(tmp_path / "new.csv")
    labels[30:].to_csv(tmp_path / "truth.csv")
    test = [f"--test-view=rna={tmp_path / 'new.csv'}", "--test-labels", tmp_path / "truth.csv"]
    facts = json.loads(run("evaluate", *files, *QUICK, *test, "--json").stdout)
    model = quick(None).fit({"rna": rna[:30], "protein": protein[:30]}, labels[:30])
    expected = (model.predict({"rna": rna[30:]}, view="rna") == labels[30:]).mean()
    assert facts["accuracy"] == pytest.approx(expected)
    assert list(facts["methods"]) == ["MKMED", "plain average", "rna alone"]


@pytest.mark.parametrize("first", ["mvmed", "svm2k:D=0.5", "mkl", "emkl"])
def test_every_classifier_beside_another(tmp_path, first):
    files = write_study(tmp_path, *make_tables())
    flags = ["--method", first, "--method", "mkmed", "-c", 4, "--folds", 2, "--json"]
    methods = json.loads(run("evaluate", *files, *flags).stdout)["methods"]
    assert list(methods)[1:] == ["MKMED", "plain average", "rna alone", "protein alone"]
    assert next(iter(methods.values()))["accuracy"] > 0.7
    run("fit", *files, "--method", first, "-o", tmp_path / "model.kw")
    assert "View weights" in run("inspect", tmp_path / "model.kw").stdout


@pytest.mark.parametrize("method", ["mkl", "emkl"])
def test_regression_by_command(tmp_path, method):
    rna, protein, _ = make_tables(60)
    target = (rna["TP53"] + rna["MYC"]).rename("dose")
    files = [*write_study(tmp_path, rna, protein, target), "--method", method]
    assert json.loads(run("evaluate", *files, "--folds", 3, "--json").stdout)["r2"] > 0.6
    run("fit", *files, "-o", tmp_path / "model.kw")
    table = table_of(run("predict", tmp_path / "model.kw", *files[:2]).stdout)
    assert np.corrcoef(table["prediction"], target)[0, 1] > 0.9
    assert "--task classification" in refusal("evaluate", *files[:3], "--method", "mkmed")


def test_precomputed_kernels_by_command(tmp_path):
    rna, protein, labels = make_tables()
    kernels = [table @ table.T for table in (rna, protein)]
    files = write_study(tmp_path, *(own.iloc[:30, :30] for own in kernels), labels)
    run("fit", *files, "-c", 4, "-o", tmp_path / "model.kw")
    assert json.loads(run("evaluate", *files, "-c", 4, "--json").stdout)["accuracy"] > 0.7
    write_study(tmp_path, *(own.iloc[30:, ::-1] for own in kernels), labels)
    table = table_of(run("predict", tmp_path / "model.kw", *files[:2]).stdout)
    stack = np.stack([own.iloc[30:, :30] for own in kernels], axis=-1)
    expected = kw.load(tmp_path / "model.kw").predict_proba(stack)
    np.testing.assert_allclose(table.iloc[:, 2:], expected, atol=1e-5)


def test_headerless_files_and_novelty_detection(tmp_path):
    rna, _, labels = make_tables()
    table = rna.assign(site=["north", "south", "east"] * 15)
    pd.concat([labels, table], axis=1).to_csv(tmp_path / "all.data", header=False)
    table.to_csv(tmp_path / "new.data", header=False)
    run("fit", tmp_path / "all.data", "--label-column", 2, *QUICK, "-o", tmp_path / "model.kw")
    predicted = table_of(run("predict", tmp_path / "model.kw", tmp_path / "new.data").stdout)
    assert (predicted["prediction"] == labels.to_numpy()).mean() > 0.9
    with_labels = table_of(run("predict", tmp_path / "model.kw", tmp_path / "all.data").stdout)
    pd.testing.assert_frame_equal(with_labels, predicted)

    run("fit", tmp_path / "new.data", "--method", "one-class:nu=0.2", "-o", tmp_path / "model.kw")
    predicted = table_of(run("predict", tmp_path / "model.kw", tmp_path / "new.data").stdout)
    assert (predicted["prediction"] == -1).mean() == pytest.approx(0.2, abs=0.1)


def test_two_ways_of_splitting_are_refused(study):
    assert "Give one" in refusal("evaluate", *study, "--folds", 3, "--train-size", 0.5)


def test_a_test_kernels_columns_are_matched_by_id():
    X, y, _ = make_views(60, gaps=(4, 4))
    ids = [f"s{k}" for k in range(60)]
    kernel = pd.DataFrame(X @ X.T, ids, ids).iloc[:, :40]
    model, test = kw.MKMEDClassifier(kernels="precomputed", c=4), kernel.iloc[40:, ::-1]
    result = kw.evaluate(model, kernel[:40], y[:40], test=(test, y[40:]))
    assert result.to_dict()["accuracy"] == 1
    with pytest.raises(ValueError, match="needs one X"):
        kw.evaluate(quick(None), X, y, test=({"all": X}, y))
