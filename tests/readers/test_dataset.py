"""What `read_data` returns, and the names that its X carries."""

import numpy as np
import pandas as pd
import pytest
from commands import make_tables
from scipy import sparse

import kernelweave as kw
from kernelweave._data.frames import column_names

RNA, PROTEIN, LABELS = make_tables(30)
KERNEL = RNA @ RNA.T


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"rna": RNA, "protein": PROTEIN, "kernel": KERNEL}.items():
        table.to_csv(f"{name}.csv")


def test_kernels_carry_the_training_ids():
    data = kw.read_data(views={"k": "kernel.csv"})
    KERNEL.iloc[:5, ::-1].to_csv("new.csv")
    new = kw.read_data(views={"k": "new.csv"}, like=data)
    assert column_names(data.X) == column_names(new.X) == list(RNA.index)
    np.testing.assert_allclose(new.X, data.X[:5])


def test_a_sparse_join_carries_the_names_of_its_columns():
    sparse.save_npz("peaks.npz", sparse.csr_array(np.ones((30, 2))))
    X = kw.read_data(views={"rna": "rna.csv", "peaks": "peaks.npz"}, by_position=True).X
    assert sparse.issparse(X)
    assert column_names(X) == ["peaks:0", "peaks:1", *("rna:" + RNA.columns)]
    assert column_names(kw.read_data("peaks.npz").X) is None


@pytest.mark.filterwarnings("error:The columns")
def test_ids_that_a_model_cannot_match_are_warned_of():
    model = kw.MKMEDClassifier(kernels="precomputed", c=4).fit(KERNEL.to_numpy(), LABELS.to_numpy())
    with pytest.warns(UserWarning, match="'S000'.* matched by position"):
        kw.read_data("kernel.csv", like=model)
    for header in (True, False):
        pd.DataFrame(KERNEL.to_numpy()).to_csv("plain.csv", index=False, header=header)
        kw.read_data("plain.csv", like=model)


def test_tables_holds_the_views_that_were_given():
    data = kw.read_data(views={"rna": "rna.csv", "protein": "protein.csv"})
    new = kw.read_data(views={"protein": "protein.csv"}, like=data)
    assert (list(data.tables), list(new.tables)) == (["rna", "protein"], ["protein"])
    assert (new.views, new.X.shape) == (data.views, data.X.shape)
    np.testing.assert_array_equal(new.tables["protein"], PROTEIN)
    RNA.to_csv("plain.csv", index=False)
    assert (data.has_ids, kw.read_data("plain.csv").has_ids) == (True, False)
