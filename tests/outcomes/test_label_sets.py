"""Several labels for each row: fitted, evaluated, reported and read from files."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier

import kernelweave as kw
from kernelweave._cli import main
from kernelweave._evaluation.rivals import RIVALS

VIEWS = {"a": [0, 1], "b": [2, 3]}


def tagged(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    marks = X[:, :3] + 0.4 * rng.normal(size=(n_rows, 3)) > [0, 0.8, -0.3]
    return X, pd.DataFrame(marks.astype(int), columns=["calm", "sad", "loud"])


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(VIEWS, kernels="rbf", weights="uniform", c=4),
        kw.MKLClassifier(
            kernels="linear", scale=None, normalize=None, C=1, class_weight="balanced"
        ),
        kw.MKLClassifier(VIEWS, kernels="linear", weights="uniform", C=1, rank=10),
    ],
)
def test_at_given_settings_each_label_is_its_own_fit_of_two_classes(model):
    X, Y = tagged(60)
    scores = model.fit(X, Y).decision_function(X)
    probabilities = model.predict_proba(X)
    assert model.classes_.tolist() == ["calm", "sad", "loud"]
    assert np.array_equal(model.predict(X), scores > 0)
    assert np.array_equal(model.predict(X, threshold=0.2), probabilities >= 0.2)
    for k, label in enumerate(Y):
        model.fit(X, Y[label])
        assert scores[:, k] == pytest.approx(model.decision_function(X), abs=0.02)
        assert probabilities[:, k] == pytest.approx(model.predict_proba(X)[:, 1], abs=0.03)


def test_the_default_is_calibrated_and_bears_labels_that_never_vary():
    X, Y = tagged(900)
    Y = Y.assign(never=0, always=1, once=(Y.index == 0).astype(int))
    model = kw.MKMEDClassifier(VIEWS, kernels="rbf").fit(X[:150], sparse.csr_array(Y[:150]))
    assert metrics.f1_score(Y[150:], model.predict(X[150:]), average="micro") > 0.88
    assert model.predict_proba(X[150:]).mean(axis=0) == pytest.approx(Y[150:].mean(), abs=0.08)
    assert np.mean((model.predict_proba(X[150:]) - Y[150:].to_numpy())[:, :3] ** 2) < 0.1
    assert (model.predict(X)[:, 3:] == [0, 1, 0]).all()


def test_each_label_can_have_its_own_weights_and_is_explained_by_name(tmp_path):
    X, Y = tagged(80)
    model = kw.MKLClassifier(VIEWS, kernels="linear", loss="squared_error", per_class_weights=True)
    kw.save(model.fit(X, Y > 0), tmp_path / "model.kw")
    model = kw.load(tmp_path / "model.kw")
    assert model.weights_.argmax(axis=1).tolist() == [0, 0, 1]
    assert model.predict(X).dtype == bool
    assert kw.inspection.explain(model, X, target="sad").abs().mean().argmax() == 1


def test_what_is_no_table_of_labels_is_refused():
    X, Y = tagged(20)
    with pytest.raises(ValueError, match=r"only 0 and 1, but row 0 has .* 'sad'"):
        kw.MKLClassifier().fit(X, Y.assign(sad=2))
    with pytest.raises(ValueError, match="only 0 and 1"):
        kw.MKLClassifier().fit(X, Y.assign(sad=np.nan))
    with pytest.raises(ValueError, match="nothing to learn"):
        kw.MKLClassifier().fit(X, 0 * Y)
    with pytest.raises(ValueError, match="None or 'balanced'"):
        kw.MKLClassifier(class_weight={0: 2}).fit(X, Y)
    model = kw.MKLClassifier(kernels="linear", C=1).fit(X, Y.to_numpy())
    with pytest.raises(ValueError, match="needs two classes"):
        model.threshold_for(sensitivity=0.9)
    with pytest.raises(ValueError, match="several labels"):
        model.partial_fit(X, Y["sad"])


def test_evaluate_scores_as_scikit_learn_does_and_matches_test_labels_by_name(tmp_path):
    X, Y = tagged(60)
    new, truth = tagged(50, seed=1)
    model = kw.MKLClassifier(VIEWS, kernels="linear", C=1)
    methods = {"ours": model, "tree": DecisionTreeClassifier(max_depth=3, random_state=0)}
    page = tmp_path / "report.html"
    result = kw.evaluate(methods, X, Y, test=(new, truth.iloc[:, ::-1]), report=page)
    predicted = model.fit(X, Y).predict(new)
    expected = {
        "micro_f1": metrics.f1_score(truth, predicted, average="micro"),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "auc": metrics.roc_auc_score(truth, model.predict_proba(new)),
        "label_accuracy": 1 - metrics.hamming_loss(truth, predicted),
        "accuracy": metrics.accuracy_score(truth, predicted),
    }
    assert result.summary.loc["ours", list(expected)].to_dict() == pytest.approx(expected)
    assert result.summary.loc["tree", "auc"] > 0.6
    assert result.above_chance
    assert "each was learned as a task of two classes" in page.read_text("utf-8")


def test_shuffled_labels_are_not_above_chance():
    X, Y = tagged(60)
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    orders = [np.random.default_rng(seed).permutation(60) for seed in range(4)]
    verdicts = [kw.evaluate(tree, X[order], Y, folds=3).above_chance for order in orders]
    assert not any(verdicts)


def test_a_rival_is_fitted_to_each_label():
    X, Y = tagged(60)
    net = RIVALS["classifiers for each label"](np.arange(4), 0)[0].estimator
    Y = Y[["calm"]].assign(never=0).to_numpy()
    assert (net.fit(X, Y).predict(X) == Y).mean(axis=0) == pytest.approx([0.9, 1], abs=0.08)


def test_the_command_line_fits_and_predicts_several_label_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, Y = tagged(40)
    table = pd.DataFrame(X).add_prefix("x").join(Y.astype({"sad": bool}).astype(object))
    table.loc[3, "calm"] = None
    table.to_csv("songs.csv", index=False)
    with pytest.warns(UserWarning, match="no label"):
        data = kw.read_data("songs.csv", label_column="calm-loud")
    assert data.X.shape == (39, 4)
    assert data.y.equals(Y.drop(3).reset_index(drop=True))
    with pytest.raises(ValueError, match="must each hold 0 and 1"):
        kw.read_data("songs.csv", label_column="x0,sad")

    labels = ["--label-column", "calm,sad,loud"]
    for command in (
        ["fit", "songs.csv", *labels, "--kernel", "linear", "-o", "m.kw"],
        ["predict", "m.kw", "songs.csv", *labels, "-o", "out.csv"],
    ):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    written = pd.read_csv("out.csv")
    assert (written["prediction(sad)"] == (written["p(sad)"] > 0.5)).all()
    assert (written["prediction(sad)"] == Y["sad"]).mean() > 0.7


def test_score_matches_the_labels_by_name():
    X, Y = tagged(60)
    model = kw.MKMEDClassifier(kernels="linear", c=4).fit(X, Y)
    assert model.score(X, Y[["loud", "calm", "sad"]]) == model.score(X, Y.to_numpy())


def test_batches_of_several_labels_are_refused():
    with pytest.raises(ValueError, match="For several labels, use fit"):
        kw.MKMEDClassifier().partial_fit(*tagged(20), classes=[0, 1])
