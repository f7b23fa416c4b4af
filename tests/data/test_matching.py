"""Matching tables by ID in join_views and in dicts of tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kernelweave as kw
from kernelweave._data import ids as matching

pytestmark = pytest.mark.filterwarnings("error")


def tables(**ids):
    return {name: pd.DataFrame({"x": np.arange(len(index))}, index) for name, index in ids.items()}


@pytest.mark.parametrize(
    ("left", "right"), [("S2", "s2"), ("007", "7"), ("1-a", "X1.a"), (7, "7"), ("7.0", 7)]
)
def test_ids_that_are_spelled_almost_alike_stay_two_samples_with_a_warning(left, right):
    with pytest.warns(UserWarning, match=f"'a' has the sample ID {left!r}.* 'b' has {right!r}"):
        X, _ = kw.join_views(tables(a=["S1", left], b=[right, "S1"]))
    assert list(X.index) == ["S1", left, right]


@pytest.mark.filterwarnings("default")
def test_fit_and_predict_warn_of_them_too(binary):
    X, y, views = binary
    ids = [f"S{k}" for k in range(len(y))]
    frames = {name: pd.DataFrame(X[:, columns], ids) for name, columns in views.items()}
    frames["b"] = frames["b"].rename({"S2": "s2"})
    model = kw.MKMEDClassifier(kernels="rbf", weights="uniform", c=4)
    with pytest.warns(UserWarning, match="'S2'.*'s2'"):
        model.fit(frames, pd.Series([*y, y[2]], [*ids, "s2"]))
    with pytest.warns(UserWarning, match="'S2'.*'s2'"):
        model.predict(frames)


@pytest.mark.parametrize(
    "ids",
    [
        {"a": ["S1", "S2", "s2"], "b": ["s2", "S2", "S1"]},
        {"a": ["S1", "S2", "s2"], "b": ["S1", "S3"]},
        {"a": ["S1", "S2", "s2"], "b": ["S1", "S2", "S3"]},
        {"a": [1, 2], "b": [2, 3]},
        {"a": [1.5, 2.0], "b": [2, -1]},
        {"a": pd.date_range("2020-01-01", periods=2), "b": pd.date_range("2020-01-02", periods=2)},
        {"a": pd.CategoricalIndex(["p", "q"]), "b": pd.CategoricalIndex(["q", "r"])},
        {k: pd.MultiIndex.from_tuples([("p", 1), (k, 2)]) for k in "ab"},
    ],
)
def test_other_ids_are_joined_in_silence(ids):
    assert len(kw.join_views(tables(**ids))[0]) == len({*ids["a"], *ids["b"]})


def test_only_unmatched_ids_are_normalised(monkeypatch):
    seen, ids = [], [f"S{k}" for k in range(1000)]
    monkeypatch.setattr(matching, "normalized_id", lambda name: seen.append(name) or name)
    kw.join_views(tables(a=ids, b=ids[::-2]))
    kw.join_views(tables(a=ids[1:], b=ids[:-1]))
    assert sorted(seen) == ["S0", "S999"]


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_tables_of_other_libraries_keep_their_names(library):
    make = pa.table if library == "pyarrow" else pytest.importorskip("polars").DataFrame
    X, views = kw.join_views({"a": make({"p": [1.0, 2.0], "q": [3, 4]}), "b": make({"p": [5, 6]})})
    assert X.to_dict("list") == {"a:p": [1, 2], "a:q": [3, 4], "b:p": [5, 6]}
    assert views == {"a": slice(0, 2), "b": slice(2, 3)}
