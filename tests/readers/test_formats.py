"""What the formats' own specifications allow."""

import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from openpyxl import Workbook
from pyarrow import parquet

import kernelweave as kw

X = np.arange(12) % 5 / 4


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_parquet_durations_are_days():
    pd.DataFrame({"stay": pd.to_timedelta([*X, None], "D")}).to_parquet("t.parquet")
    np.testing.assert_allclose(kw.read_table("t.parquet")["stay"], [*X, np.nan])


@pytest.mark.parametrize("site", [["a", "b"], [1, 2], [True, False]])
def test_a_folder_that_polars_partitioned(site):
    pl.DataFrame({"x": X, "site": site * 6}).write_parquet("parts", partition_by="site")
    table = kw.read_table("parts", raw=True)
    assert sorted(table["x"]) == sorted(X)
    assert table["site"].value_counts().tolist() == [6, 6]


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="needs a newer pyarrow")
def test_parquet_uuids_bytes_and_tensors():
    keys = [uuid.UUID(int=k * 10**35) for k in range(12)]
    table = {
        "id": pa.array([key.bytes for key in keys], pa.uuid()),
        "x": X,
        "blob": [bytes([255, k]) for k in range(12)],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((12, 2, 3))),
    }
    parquet.write_table(pa.table(table), "t.parquet")
    with pytest.raises(ValueError, match=r"column 'blob'.*bytes.*--drop 'blob'"):
        kw.read_table("t.parquet", raw=True)
    found = kw.read_table("t.parquet", raw=True, drop="blob")
    assert list(found.index) == list(map(str, keys))
    assert found["tensor"].iloc[0].tolist() == [1] * 6
    assert list(kw.read_table("t.parquet", drop=["blob", "tensor"])) == ["x"]


def test_merged_cells_are_asked_for_and_not_left_to_the_default():
    book = Workbook()
    for row in [["x", "site"], [0.5, "north"], [1.5], [2.5, "south"], [3.5]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("B4:B5")
    book.save("t.xlsx")
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        table = kw.read_table("t.xlsx", raw=True)
    assert list(table["site"]) == ["north", "north", "south", "south"]


def test_genes_that_are_named_by_numbers_are_no_positions(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    frame = pd.DataFrame(rng.normal(size=(60, 4)), columns=[3, 2, 1, 0])
    frame[[0, 1]] += 4 * y[:, None]
    (tmp_path / "sets.gmt").write_text("repair\tna\t0\t1\n")
    model = kw.MKMEDClassifier(kw.read_gmt("sets.gmt", frame)).fit(frame[:40], y[:40])
    assert model.score(frame[40:], y[40:]) >= 0.9
