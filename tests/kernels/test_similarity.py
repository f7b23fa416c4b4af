"""A labelled matrix as a view, against precomputed kernels."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict

import kernelweave as kw
from kernelweave.kernels import RBF, Linear, Similarity

RNG = np.random.default_rng(0)
IDS = [f"s{k}" for k in range(80)]
POINTS = RNG.normal(size=(80, 3))
D = pd.DataFrame(cdist(POINTS, POINTS), IDS, IDS)
K = np.exp(-(D**2) / 6)
X = pd.DataFrame({"sample": IDS, "a": RNG.normal(size=80), "b": RNG.normal(size=80)})
Y = POINTS[:, 0] + X["a"].to_numpy() + 0.1 * RNG.normal(size=80)
VIEWS = {"tree": ["sample"], "table": ["a", "b"]}
NOISE = RNG.normal(size=(80, 80))
INDEFINITE = K + 0.1 * (NOISE + NOISE.T)


def regressor(kernel, **settings):
    settings = {"C": 3, "weights": "uniform"} | settings
    return kw.MKLRegressor(VIEWS, kernels={"tree": kernel, "table": Linear()}, **settings)


def predictions(kernel, rows=X, **settings):
    return regressor(kernel, **settings).fit(rows[:60], Y[:60]).predict(rows[60:])


def precomputed(matrix, **settings):
    """The same from the matrix's columns for the first 60 samples."""
    table = X[["a", "b"]].to_numpy()
    table = (table - table[:60].mean(axis=0)) / table[:60].std(axis=0)
    stack = np.stack([np.asarray(matrix)[:, :60], table @ table[:60].T], axis=-1)
    model = kw.MKLRegressor(kernels="precomputed", C=3, weights="uniform", **settings)
    return model.fit(stack[:60], Y[:60]).predict(stack[60:])


def test_it_is_the_precomputed_kernel_in_any_order():
    shuffled = K.iloc[RNG.permutation(80), RNG.permutation(80)]
    assert predictions(Similarity(shuffled)) == pytest.approx(precomputed(K))


def test_distances_take_their_width_from_the_training_rows():
    expected = precomputed(np.exp(-D / D.to_numpy()[:60, :60].mean()))
    assert predictions(Similarity.from_distances(D)) == pytest.approx(expected)
    assert predictions(Similarity.from_distances(D, 2)) == pytest.approx(
        precomputed(np.exp(-2 * D))
    )


def test_sums_and_products_of_matrices():
    kernel = Similarity(K) * Similarity(K) + 2 * Similarity.from_distances(D, 1)
    assert predictions(kernel) == pytest.approx(precomputed(K * K + 2 * np.exp(-D)))


def test_negative_eigenvalues_are_clipped_on_the_training_rows():
    values, vectors = np.linalg.eigh(INDEFINITE.to_numpy()[:60, :60])
    kept = vectors[:, values > 0]
    with pytest.warns(UserWarning, match="indefinite"):
        found = predictions(Similarity(INDEFINITE))
    assert found == pytest.approx(precomputed(INDEFINITE.to_numpy()[:, :60] @ kept @ kept.T))


@pytest.mark.parametrize(
    "matrix",
    [
        K.where(np.tri(80, dtype=bool)),
        K.where(np.tri(80, dtype=bool).T, 0),
        K + 1e-3 * (NOISE - NOISE.T),
        K.loc[IDS + IDS[:5], IDS + IDS[:5]],
        K.mask(np.outer(*[np.arange(80) >= 60] * 2) & ~np.eye(80, dtype=bool)),
        K.reindex(index=[*IDS, "failed"], columns=[*IDS, "failed"]),
        K.rename(columns=str.upper),
    ],
    ids=["triangle", "zeros", "asymmetric", "repeats", "gaps", "empty row", "respelled header"],
)
def test_matrices_as_users_have_them(matrix):
    assert predictions(Similarity(matrix)) == pytest.approx(precomputed(K))


def test_numbers_are_ids_however_they_are_typed():
    numbers = np.arange(80)[::-1] + 7
    as_read = pd.DataFrame(K.to_numpy(), numbers, [f"{number:03}" for number in numbers])
    expected = precomputed(K)
    for ids in (numbers, numbers.astype(float), as_read.columns):
        assert predictions(Similarity(as_read), X.assign(sample=ids)) == pytest.approx(expected)
    for dtype in (float, object):
        array = X.assign(sample=numbers).to_numpy(dtype)
        model = regressor(Similarity(as_read)).set_params(views={"tree": [0], "table": [1, 2]})
        model.fit(array[:60], Y[:60])
        assert model.predict(array[60:61]) == pytest.approx(expected[:1])


def with_gap():
    matrix = K.copy()
    matrix.loc["s3", "s70"] = matrix.loc["s70", "s3"] = np.nan
    return matrix


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Similarity(D), "looks like distances"),
        (Similarity.from_distances(K), "looks like similarities"),
        (Similarity(K.to_numpy()), "no sample IDs"),
        (Similarity(K.set_axis(IDS[::-1])), "far from symmetric"),
        (Similarity(K.iloc[:, :70]), "only one side has 's70'"),
        (Similarity(K.reset_index()), "index_col=0"),
        (Similarity(K.rename(index={"s1": "s0"}, columns={"s1": "s0"})), "repeats.*'s0'"),
        (Similarity(with_gap()), "pair 's70' and 's3'"),
        (Similarity(K.iloc[:79, :79]), r"'s79'.*set_params\(kernels__tree__matrix=larger\)"),
        (Similarity(K) + RBF(), "needs scaled numbers"),
    ],
)
def test_refusals(kernel, message):
    with pytest.raises(ValueError, match=message):
        predictions(kernel)


def test_a_row_without_an_id_lacks_the_view():
    lacking = np.arange(80) % 7 == 0
    rows = X.assign(sample=X["sample"].mask(lacking))
    expected = precomputed(np.where(lacking[:, None] | lacking, np.nan, K))
    assert predictions(Similarity(K), rows) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*indefinite")
@pytest.mark.parametrize("rank", [None, 20])
@pytest.mark.parametrize("kernel", [Similarity.from_distances(D), Similarity(INDEFINITE)])
def test_new_samples_come_with_a_larger_matrix(kernel, rank, tmp_path):
    whole = regressor(kernel, rank=rank).fit(X[:60], Y[:60])
    small = clone(kernel).set_params(matrix=kernel.matrix.iloc[:60, :60])
    kw.save(regressor(small, rank=rank).fit(X[:60], Y[:60]), tmp_path / "small.kw")
    model = kw.load(tmp_path / "small.kw")
    model.set_params(kernels__tree__matrix=kernel.matrix.iloc[::-1, ::-1])
    kw.save(model, tmp_path / "large.kw")
    for one in (model, kw.load(tmp_path / "large.kw")):
        assert one.predict(X[60:]) == pytest.approx(whole.predict(X[60:]))
        assert one.predict_interval(X[60:]) == pytest.approx(whole.predict_interval(X[60:]))


def test_a_larger_matrix_must_be_the_same_on_the_training_samples():
    model = regressor(Similarity(K)).fit(X[:60], Y[:60])
    with pytest.raises(ValueError, match="lacks the training samples 's0'"):
        model.set_params(kernels__tree__matrix=K.iloc[1:, 1:]).predict(X[60:])
    with pytest.raises(ValueError, match="other values"):
        model.set_params(kernels__tree__matrix=2 * K).predict(X[60:])
    with pytest.warns(UserWarning, match="other values"):
        model.set_params(kernels__tree__matrix=1.02 * K).predict(X[60:])
    assert model.set_params(kernels__tree__matrix=K).predict(X[60:]) == pytest.approx(
        precomputed(K)
    )


def test_cross_validation_only_slices_rows():
    held_out = cross_val_predict(regressor(Similarity(K)), X, Y, cv=KFold(4))
    assert held_out[60:] == pytest.approx(precomputed(K))


def test_without_views_the_named_column_is_a_view_and_no_identifier():
    model = kw.MKLRegressor(kernels={"sample": Similarity(K), "numbers": Linear()}, C=3)
    model.set_params(weights="uniform").fit(X[:60], Y[:60])
    assert model.predict(X[60:]) == pytest.approx(precomputed(K))


@pytest.mark.parametrize(
    ("name", "y"),
    [
        *((name, Y > 0) for name in ("MKMEDClassifier", "MVMEDClassifier", "SVM2KClassifier")),
        ("MKLClassifier", Y > 0),
        ("MKLSurvival", pd.DataFrame({"time": np.exp(Y), "event": True})),
        ("MKLOneClass", None),
        ("KernelFusion", Y),
    ],
)
def test_every_estimator_gives_what_the_same_kernel_gives_on_features(name, y):
    def output(rows, views, kernel):
        model = getattr(kw, name)(views, kernels={"tree": kernel, "table": RBF()}, scale=None)
        quick = {"c": 4, "C": 1, "weights": "uniform", "calibrate": False, "tol": 1e-7}
        model.set_params(**{key: quick[key] for key in quick.keys() & model.get_params().keys()})
        model.fit(rows[:60], None if y is None else y[:60])
        methods = ("decision_function", "predict", "transform")
        return next(getattr(model, one) for one in methods if hasattr(model, one))(rows[60:])

    features = np.column_stack([POINTS, X[["a", "b"]]])
    expected = output(features, {"tree": [0, 1, 2], "table": [3, 4]}, RBF(gamma=1 / 6))
    assert output(X, VIEWS, Similarity(K)) == pytest.approx(expected, abs=1e-3)


def test_batches_may_bring_a_larger_matrix():
    whole = regressor(Similarity(K))
    growing = regressor(Similarity(K.iloc[:30, :30]))
    for model in (whole, growing):
        model.partial_fit(X[:30], Y[:30]).set_params(kernels__tree__matrix=K)
        model.partial_fit(X[30:60], Y[30:60])
    assert growing.predict(X[60:]) == pytest.approx(whole.predict(X[60:]))
    assert growing.score(X[60:], Y[60:]) > 0.8


def test_explain_gives_the_view_whole_and_the_others_by_feature():
    model = regressor(Similarity(K)).fit(X[:60], Y[:60])
    parts = kw.inspection.explain(model, X[60:])
    assert list(parts) == ["sample", "a", "b"]
    assert np.ptp(model.predict(X[60:]) - parts.sum(axis=1)) < 1e-9
    by_view = np.asarray(model.view_contributions(X[60:]))
    assert parts["sample"].to_numpy() == pytest.approx(by_view[:, 0, 0])
    assert kw.inspection.feature_importance(model, X, "table").index[0] == "a"
    with pytest.raises(ValueError, match="no features"):
        kw.inspection.feature_importance(model, X, "tree")


def test_a_signature_is_sought_in_the_other_views():
    numbered = X.assign(sample=Y.argsort().argsort())
    with pytest.warns(UserWarning, match="'tree' only identifies the rows"):
        table = kw.Signature(VIEWS, 1).fit(numbered, Y).table_
    assert table["feature"].tolist() == ["a"]
