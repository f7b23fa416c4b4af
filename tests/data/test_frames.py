"""Columns keep their names, whatever holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from synthetic import make_views

import kernelweave as kw

X, Y, VIEWS = make_views(60, gaps=(3, 0))
FRAME = pd.DataFrame(X).add_prefix("x")
NAMED = {"a": list(FRAME.columns[:4]), "b": list(FRAME.columns[4:])}
IDS = [f"s{k:02}" for k in range(60)]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.RecordBatch.from_pandas])
@pytest.mark.parametrize("views", [None, NAMED])
def test_frames_of_other_libraries_are_matched_by_name(convert, views):
    expected = kw.MKMEDClassifier(views, kernels="rbf").fit(FRAME, Y).decision_function(FRAME)
    model = kw.MKMEDClassifier(views, kernels="rbf").fit(convert(FRAME), Y)
    assert list(model.feature_names_in_) == list(FRAME)
    assert_allclose(model.decision_function(convert(FRAME.iloc[:, ::-1])), expected)
    with pytest.raises(ValueError, match="needs the columns 'x0'"):
        model.predict(convert(FRAME.rename(columns={"x0": "other"})))


def test_the_names_that_polars_makes_up_are_no_names():
    model = kw.MKMEDClassifier(NAMED, kernels="rbf", c=4).fit(FRAME, Y)
    assert_array_equal(model.predict(pl.DataFrame(X)), model.predict(FRAME))


def test_a_polars_frame_can_be_evaluated_and_a_lazy_one_is_refused():
    model, frame = kw.MKMEDClassifier(NAMED, kernels="rbf", c=4), pl.from_pandas(FRAME)
    assert kw.evaluate(model, frame, pl.Series(Y), folds=2).summary["accuracy"].iloc[0] > 0.9
    assert cross_val_score(model, frame, pl.Series(Y), cv=2).mean() > 0.9
    with pytest.raises(ValueError, match="collect"):
        model.fit(frame.lazy(), Y)


@pytest.mark.parametrize("first", ["rna", ["rna"], [("rna", name) for name in NAMED["a"]]])
def test_a_view_can_be_a_first_level_of_the_columns(first):
    tables = {"rna": FRAME[NAMED["a"]], "prot": FRAME[NAMED["b"]]}
    joined = pd.concat(tables, axis=1)
    model = kw.MKMEDClassifier({"rna": first, "prot": "prot"}, kernels="rbf").fit(joined, Y)
    expected = kw.MKMEDClassifier(VIEWS, kernels="rbf").fit(X, Y).decision_function(X)
    for data in (joined, joined.iloc[:, ::-1], tables):
        assert_allclose(model.decision_function(data), expected)
    with pytest.raises(ValueError, match=r"'protein', but the first level .* 'rna', 'prot'"):
        model.set_params(views={"rna": "protein"}).fit(joined, Y)


def test_the_training_ids_of_kernel_files_reach_the_model(tmp_path):
    K = pd.DataFrame(rbf_kernel(X[:, :4]), IDS, IDS)
    K.iloc[:40, :40].to_csv(tmp_path / "train.csv")
    K.iloc[40:, 39::-1].to_csv(tmp_path / "new.csv")
    data = kw.read_data(views={"k": tmp_path / "train.csv"})
    model = kw.MKMEDClassifier(data.views, kernels="precomputed")
    for rows in (np.arange(40), np.arange(30)[::-1]):
        model.fit(data.X[np.ix_(rows, rows)], Y[rows])
        new = kw.read_data(views={"k": tmp_path / "new.csv"}, like=model)
        assert_array_equal(model.predict(new.X), model.predict(K.to_numpy()[40:, rows]))
        assert model.score(new.X, Y[40:]) > 0.9


def test_the_names_of_a_table_beside_a_sparse_view_reach_the_model(tmp_path):
    FRAME[NAMED["a"]].to_csv(tmp_path / "train.csv", index=False)
    FRAME[NAMED["a"][::-1]].to_csv(tmp_path / "new.csv", index=False)
    sparse.save_npz(tmp_path / "b.npz", sparse.csr_array(X[:, 4:]))
    data = kw.read_data(views={"a": tmp_path / "train.csv", "b": tmp_path / "b.npz"})
    model = kw.MKMEDClassifier(data.views, kernels="rbf").fit(data.X[:50], Y[:50])
    new = kw.read_data(views={"a": tmp_path / "new.csv", "b": tmp_path / "b.npz"}, like=model)
    assert_allclose(model.decision_function(new.X), model.decision_function(data.X))
