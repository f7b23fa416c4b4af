import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernelweave as kw


@pytest.fixture
def tables(binary):
    X, y, views = binary
    ids = pd.Index([f"s{k:03}" for k in range(len(y))])
    frames = {name: pd.DataFrame(X[:, own], ids).add_prefix("x") for name, own in views.items()}
    return frames, pd.Series(y, ids)


def model(views=None):
    return kw.MKMEDClassifier(views, kernels="rbf", weights="uniform", c=4, tol=1e-8)


def test_join_keeps_every_id_in_order_of_first_appearance():
    left = pd.DataFrame({"p": [1.0, 2.0]}, ["007", "NA"])
    right = pd.DataFrame({"p": [3.0, 4.0], "q": [5.0, 6.0]}, ["1e5", "007"])
    labels = pd.Series(["c", "b", "a", "spare"], ["1e5", "NA", "007", "7"])
    X, y, views = kw.join_views({"left": left, "right": right}, labels)
    assert list(X.index) == list(y.index) == ["007", "NA", "1e5"]
    assert list(X.columns) == ["left:p", "right:p", "right:q"]
    assert_array_equal(X, [[1, 4, 6], [2, np.nan, np.nan], [np.nan, 3, 5]])
    assert list(y) == ["a", "b", "c"]
    assert views == {"left": slice(0, 1), "right": slice(1, 3)}


def test_join_by_position_keeps_sparse_views_sparse():
    X, views = kw.join_views({"a": sparse.eye_array(3), "b": np.ones((3, 2))})
    assert sparse.issparse(X)
    assert_array_equal(X[:, views["b"]].toarray(), 1)
    with pytest.raises(ValueError, match="'a' has 10, 'b' has 9"):
        kw.join_views({"a": np.ones((10, 1)), "b": np.ones((9, 1))})


def test_every_way_to_pass_views_gives_one_model(binary, tables):
    X, y, views = binary
    frames, labels = tables
    expected = model(views).fit(X, y).decision_function(X)
    joined, _ = kw.join_views(frames)
    named = {"a": list(joined.columns[:4]), "b": slice("b:x0", "b:x2")}
    shuffled = {"a": frames["a"], "b": frames["b"][::-1].iloc[:, ::-1]}
    for fitted, data in [
        (model({"a": [3, 1, 2, 0], "b": range(-3, 0)}).fit(X, y), X),
        (model(named).fit(joined.assign(note="text"), labels), joined.iloc[:, ::-1]),
        (model().fit(shuffled, labels[::-1]), frames),
        (model().fit(frames, labels), joined),
        (model(views).fit(joined, labels), shuffled),
        (model(views).fit(X, y), frames),
    ]:
        assert_allclose(fitted.decision_function(data), expected, atol=1e-6)


def test_labels_are_never_paired_with_the_wrong_row(tables):
    frames, labels = tables
    X, views = kw.join_views(frames)
    reordered = {**frames, "b": frames["b"][::-1]}
    with pytest.raises(ValueError, match="IDs of y disagree"):
        model(views).fit(X, labels[::-1])
    for data in (reordered, kw.join_views(reordered)[0]):
        with pytest.raises(ValueError, match="different orders"):
            model(views).fit(data, labels.to_numpy())
    with pytest.raises(ValueError, match=r"no entry .* 's000'"):
        kw.join_views(frames, labels[1:])
    with pytest.raises(ValueError, match="'b' repeats the sample IDs 's000'"):
        kw.join_views({**frames, "b": frames["b"].rename({"s001": "s000"})})


def test_a_y_without_ids_must_be_the_one_that_was_joined(tables):
    frames, labels = tables
    partial, views = kw.join_views({**frames, "b": frames["b"][:60][::-1]})
    with pytest.raises(ValueError, match="different orders"):
        model(views).fit(partial, labels.to_numpy())
    total = frames["a"]["x0"] + frames["b"]["x0"]
    for estimator, given in [(model(views), labels), (kw.MKLRegressor(views), total)]:
        X, y, _ = kw.join_views({**frames, "a": frames["a"][::-1]}, given)
        with pytest.raises(ValueError, match="the y that join_views returned"):
            estimator.fit(X[:50], given.to_numpy()[:50])
        assert estimator.fit(X[:50], 5 - y.to_numpy()[:50]).score(X[50:], 5 - y[50:]) > 0.7


def test_a_reordered_frame_survives_pickle_and_parquet(tables):
    frames, labels = tables
    X, y, views = kw.join_views({**frames, "a": frames["a"][::-1]}, labels)
    assert model(views).fit(pickle.loads(pickle.dumps(X)), y.to_numpy()).score(X, y) > 0.7
    with pytest.raises(ValueError, match="different orders"):
        model(views).fit(pd.read_parquet(io.BytesIO(X.to_parquet())), labels.to_numpy())


def test_prediction_names_the_view_and_the_column(tables):
    frames, labels = tables
    fitted = model().fit(frames, labels)
    with pytest.raises(ValueError, match="no view 'bb'"):
        fitted.predict({"a": frames["a"], "bb": frames["b"]})
    with pytest.raises(ValueError, match="'b' needs the columns 'x1'"):
        fitted.predict({**frames, "b": frames["b"].drop(columns="x1")})
    with pytest.raises(ValueError, match="'b' needs the columns 'b:x1'"):
        fitted.predict(kw.join_views(frames)[0].drop(columns="b:x1"))


def test_one_view_alone_is_the_others_missing(tables):
    frames, labels = tables
    fitted = model().fit(frames, labels)
    alone = fitted.view_contributions(frames)[:, 0, 0] + fitted.intercept_
    assert_allclose(fitted.decision_function(frames, view="a"), alone)
    assert_array_equal(fitted.predict({"a": frames["a"]}, view="a"), alone > 0)
    with pytest.warns(UserWarning, match="'b' in 80 of 80 rows"):
        assert_allclose(fitted.decision_function({"a": frames["a"]}), alone)


def test_gaps_are_filled_from_training_rows_but_an_empty_row_is_named(tables):
    frames, labels = tables
    X, views = kw.join_views(frames)
    fitted, gappy, filled = model(views).fit(X, labels), X[:3].copy(), X[:3].copy()
    gappy["a:x1"], filled["a:x1"] = np.nan, X["a:x1"].mean()
    assert_allclose(fitted.decision_function(gappy), fitted.decision_function(filled))
    X.loc["s005"] = np.nan
    with pytest.raises(ValueError, match=r"Every view is missing .* 's005'"):
        model(views).fit(X, labels)
    X.loc["s005", "b:x0"] = np.inf
    with pytest.raises(ValueError, match="'b' holds infinity, first in row 5"):
        model(views).fit(X, labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"views": {"a": [0, 7]}}, "'a' asks for column 7"),
        ({"views": {"a": slice(4, 9)}}, "only 7 columns"),
        ({"views": {"a": []}}, "no columns"),
        ({"views": {"a": ["x"]}}, "no column names"),
        ({"views": {"a__b": [0]}}, "without '__'"),
        ({"c": 1}, "c must be greater than 1"),
        ({"c": [0.5, 1]}, "c must be greater than 1"),
        ({"weights": [-1, 2]}, "non-negative"),
        ({"weights": [1, 2, 3]}, "each of the 2 views"),
        ({"weights": {"a": 1, "z": 1}}, "'z'"),
        ({"weights": "best"}, "unknown"),
        ({"kernels": {"z": "rbf"}}, "kernels names 'z'"),
        ({"kernels": "gauss"}, "not a kernel"),
        ({"scale": "unit"}, "scale='unit'"),
        ({"max_memory": "lots"}, "max_memory"),
        ({"tol": 0}, "tol"),
    ],
)
def test_bad_arguments_are_named(binary, settings, message):
    X, y, views = binary
    with pytest.raises(ValueError, match=message):
        kw.MKMEDClassifier(**{"views": views, **settings}).fit(X, y)


def test_score_matches_labels_by_id_or_refuses(tables):
    frames, labels = tables
    for fitted in (model().fit(frames, labels), kw.MKLRegressor().fit(frames, labels)):
        assert fitted.score(frames, labels[::-1]) == fitted.score(frames, labels) > 0.7
        with pytest.raises(ValueError, match="disagree"):
            fitted.score(kw.join_views(frames)[0], labels[::-1])


def test_numbers_as_column_labels_are_names_too(binary):
    X, y, views = binary
    frame = pd.DataFrame(X, columns=range(101, 108))
    fitted = model(views).fit(frame, y)
    expected = fitted.decision_function(X)
    assert_allclose(fitted.decision_function(frame.iloc[:, ::-1]), expected)
    assert_array_equal(fitted.predict(frame.iloc[:, :4], view="a"), fitted.predict(X, view="a"))
    K = pd.DataFrame(X @ X.T, range(1, 81), range(1, 81))
    stored = kw.MKMEDClassifier(kernels="precomputed").fit(K, y)
    assert_allclose(stored.decision_function(K.iloc[:, ::-1]), stored.decision_function(K))


def test_views_that_contradict_a_dict_of_tables_are_refused(tables):
    with pytest.raises(ValueError, match="leave views as None"):
        model({"a": [0], "b": [4]}).fit(*tables)


def test_masked_values_are_missing_and_an_unseen_column_is_ignored(binary):
    X, y, views = binary
    X[:, 1] = X[:5, 2] = np.nan
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    fitted = kw.MKMEDClassifier(views).fit(masked, y)
    expected = kw.MKMEDClassifier(views).fit(X, y).decision_function(X)
    X[:, 1] = 1000
    assert_allclose(fitted.decision_function(X), expected)


def test_shuffled_labels_are_refused_beside_frames_that_only_count_their_rows(tables):
    frames = {name: own.reset_index(drop=True) for name, own in tables[0].items()}
    labels = tables[1].reset_index(drop=True).sample(frac=1, random_state=0)
    for pairing in (model().fit, kw.join_views):
        with pytest.raises(ValueError, match="disagree with those of the rows"):
            pairing(frames, labels)


@pytest.mark.parametrize(
    "views", [{"a": slice(0, 4), "b": slice(4, 7)}, {"a": [6, 0, 2, 4], "b": [1, 3, 5]}]
)
def test_views_place_the_columns_whatever_the_order_of_a_dict(tables, views):
    frames, labels = tables
    fitted = model(views).fit({"b": frames["b"], "a": frames["a"]}, labels)
    X = np.zeros((len(labels), 7))
    for name, own in views.items():
        X[:, own] = frames[name]
    expected = model(views).fit(X, labels).decision_function(X)
    for given in (X, frames):
        assert_allclose(fitted.decision_function(given), expected, atol=1e-6)


@pytest.mark.parametrize("kind", [kw.MKMEDClassifier, kw.MVMEDClassifier, kw.MKLRegressor])
def test_a_view_may_have_several_precomputed_kernels(kind, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    K, y = np.exp(-np.square(X[:, None] - X)), (X[:, 0] > 0) * 1
    model = kind({"a": [0, 1], "b": [2]}, kernels="precomputed").fit(K, y)
    kw.save(model, tmp_path / "model.kw")
    assert kw.load(tmp_path / "model.kw").score(K[:30], y[:30]) > 0.7
    assert list(model.view_weights_) == ["a", "b"]
