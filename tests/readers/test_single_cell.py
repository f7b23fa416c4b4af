"""AnnData and MuData files, written here in their published layout."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import kernelweave as kw

CELLS = [f"c{k}" for k in range(8)]
X = np.arange(16.0).reshape(8, 2) ** 2 % 11


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add_frame(group, name, index, **columns):
    frame = group.create_group(name)
    frame.attrs.update({"_index": "_index", "column-order": list(columns)})
    frame["_index"] = index
    for key, values in columns.items():
        frame[key] = values


def add_modality(group, matrix, cells, **obs):
    add_frame(group, "obs", cells, **obs)
    add_frame(group, "var", [f"g{k}" for k in range(matrix.shape[1])])
    if sparse.issparse(matrix):
        stored = group.create_group("X")
        stored.attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})
        stored.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    else:
        group["X"] = matrix


def write_mudata(second, cells, types):
    with h5py.File("t.h5mu", "w") as file:
        add_frame(file, "obs", CELLS)
        add_modality(file.create_group("mod/rna"), X[:6], CELLS[:6], type=[*"TBTBTB"])
        add_modality(file.create_group("mod/atac"), second, cells, type=types)
        file["mod"].attrs["mod-order"] = ["rna", "atac"]
        file["mod/rna/layers/counts"], file["obsm/rna"] = X[:6] + 1, np.ones(8, bool)


def test_labels_are_merged_across_modalities_and_conflicts_refused():
    write_mudata(X[4:], CELLS[4:], [*"TBBT"])
    assert list(kw.read_data("t.h5mu", label_column="type").y) == [*"TBTBTBBT"]
    write_mudata(X[4:], CELLS[4:], [*"TTBT"])
    with pytest.raises(ValueError, match="conflict: 'c5' is 'B' and 'T'"):
        kw.read_data("t.h5mu", label_column="type")
    assert list(kw.read_data("t.h5mu", label_column="atac:type").y) == [*"TTBT"]


def test_a_missing_sparse_view_takes_no_room():
    peaks = sparse.random_array((6, 3000), density=0.05, format="csr", rng=0)
    write_mudata(peaks, CELLS[2:], [*"TBTBTB"])
    data = kw.read_data("t.h5mu", label_column="type")
    assert data.tables["atac"].nnz == peaks.nnz + 2
    assert "view atac: 3,000 columns, sparse, missing for 2 of the samples\n" in str(data)
    spelled_out = data.X.toarray()
    spelled_out[:2, 2:] = np.nan
    model = kw.MKMEDClassifier(data.views, kernels="linear", c=4)
    expected = model.fit(sparse.csr_array(spelled_out), data.y).decision_function(spelled_out)
    np.testing.assert_allclose(model.fit(data.X, data.y).decision_function(data.X), expected, 1e-4)


def test_layers_and_embeddings_can_be_picked():
    with h5py.File("t.h5ad", "w") as file:
        add_modality(file, X, CELLS, type=[*"TBTBTBTB"])
        file["layers/counts"], file["obsm/X_pca"] = X + 1, X[:, :1]
    assert "not used: 'layers/counts', 'obsm/X_pca'" in str(kw.read_data("t.h5ad"))
    with h5py.File("t.h5ad", "a") as file:
        del file["X"]
        file["X"] = h5py.Empty("f")
    with pytest.raises(ValueError, match=r"no matrix 'X'.*'layers/counts', 'obsm/X_pca'"):
        kw.read_data("t.h5ad")
    data = kw.read_data("t.h5ad:layers/counts,X_pca", labels="t.h5ad:type")
    assert list(data.X) == ["counts:g0", "counts:g1", "X_pca:0"]
    np.testing.assert_array_equal(data.X, np.c_[X + 1, X[:, :1]])
    write_mudata(X[4:], CELLS[4:], [*"TBBT"])
    np.testing.assert_array_equal(kw.read_table("t.h5mu:rna/layers/counts"), X[:6] + 1)


def write_cells(change):
    with h5py.File("t.h5ad", "w") as file:
        add_modality(file, X, CELLS)
        change(file)
    return "t.h5ad"


def test_a_frame_among_the_embeddings_keeps_its_names():
    def with_scores(**columns):
        return write_cells(lambda file: add_frame(file, "obsm/scores", CELLS, **columns))

    data = kw.read_data(with_scores(up=X[:, 0], down=X[:, 1]) + ":scores")
    new = kw.read_data(with_scores(down=X[:, 1], up=X[:, 0]) + ":scores", like=data)
    assert list(data.X) == ["scores:up", "scores:down"]
    np.testing.assert_array_equal(new.X, data.X)
    with pytest.raises(ValueError, match="column 'kind'"):
        kw.read_data(with_scores(up=X[:, 0], kind=CELLS) + ":scores")


def test_raw_counts_are_named_and_can_be_picked():
    def add_raw(file):
        file["raw/X"] = np.ones((8, 3))
        add_frame(file, "raw/var", ["a", "b", "c"])

    assert "not used: 'raw/X'" in str(kw.read_data(write_cells(add_raw)))
    assert list(kw.read_data("t.h5ad:raw").X) == ["raw:a", "raw:b", "raw:c"]


@pytest.mark.parametrize("node", ["/", "obs", "X"])
def test_a_newer_encoding_is_refused_by_name(node):
    kind = {"/": "anndata", "obs": "dataframe", "X": "array"}[node]
    newer = {"encoding-type": kind, "encoding-version": "0.10.0"}
    with pytest.raises(ValueError, match=f"'{kind}' in encoding-version 0.10.0"):
        kw.read_data(write_cells(lambda file: file[node].attrs.update(newer)))


def test_mudata_of_batches_is_refused():
    write_mudata(X, CELLS, CELLS)
    with h5py.File("t.h5mu", "a") as file:
        file.attrs["axis"] = 1
    with pytest.raises(ValueError, match="axis=1"):
        kw.read_data("t.h5mu")
