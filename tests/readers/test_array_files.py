"""NumPy, LIBSVM, MATLAB, AnnData and MuData files.

The samples in tests/files hold made-up numbers, written by anndata, mudata and hdf5storage.
"""

import gzip
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from commands import QUICK, refusal, run, table_of
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file
from synthetic import make_views

import kernelweave as kw
from kernelweave._arrays import dense

FILES = Path(__file__).parent / "files"
X, CODES, VIEWS = make_views(30, n_classes=3, gaps=(4, 4))
A, B, Y = X[:, VIEWS["a"]], X[:, VIEWS["b"]], CODES + 1


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(*items, column=False):
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array.reshape((-1, 1) if column else (1, -1))


def assert_clean(data):
    np.testing.assert_allclose(dense(data.X), X, rtol=1e-14)
    np.testing.assert_array_equal(data.y, Y)
    assert list(data.views.values()) == list(VIEWS.values())


PUBLISHED = {
    "cells": {"X": cells(A, B, column=True), "y": Y[:, None]},
    "samples in columns": {"data": cells(A.T, B.T), "gt": Y[None] * 1.0},
    "each its own way": {"fea": cells(A.T, B), "gnd": Y, "note": "from a paper"},
    "sparse": {"X": cells(sparse.csc_array(A.T), B.T), "truth": Y},
    "labels for each view": {"data": cells(A, B), "truelabel": cells(Y[None], Y[:, None])},
    "labels side by side": {"X": cells(A, B), "Y": np.c_[Y, Y]},
    "indicators": {"X": cells(A, B), "Y": np.eye(3)[CODES]},
    "one variable each": {"X10": B, "X2": A, "Y": Y, "size": np.array([[30, 7]])},
    "images": {"X1": A.reshape(30, 2, 2), "X2": B.T.reshape(1, 3, 30), "Y1": Y, "Y2": Y},
    "Y is a view": {"X": A, "Y": B, "label": Y},
    "structure": {"set": {"X": cells(A, B), "y": Y}},
    "other cells": {"X": cells(A, B), "Y": Y, "names": cells("a", "b"), "folds": cells(A, A)},
    "a cell around the cells": {"X": cells(cells(A, B)), "Y": cells(Y)},
}


@pytest.mark.parametrize("way", PUBLISHED)
def test_matlab_files_as_papers_publish_them(way):
    savemat("t.mat", PUBLISHED[way], do_compression=True)
    assert_clean(kw.read_data("t.mat"))


def test_matlab_views_are_named_by_position_and_stray_bytes_pass():
    savemat("t.mat", PUBLISHED["cells"] | {"view_meaning": cells("b", "a")})
    content = Path("t.mat").read_bytes()
    Path("t.mat").write_bytes(content + b"stray bytes at the end")
    assert "view view1: 4 columns\n  view view2: 3 columns" in str(kw.read_data("t.mat"))
    Path("t.mat").write_bytes(content[:600])
    with pytest.raises(ValueError, match="cut short"):
        kw.read_data("t.mat")


def test_a_square_view_lies_as_the_others_do():
    square = np.arange(900.0).reshape(30, 30)
    savemat("t.mat", {"X": cells(A.T, square.T), "y": Y})
    np.testing.assert_array_equal(kw.read_data("t.mat").X[:, 4:], square)
    savemat("t.mat", {"X": square.T, "y": Y})
    with pytest.raises(ValueError, match="--samples-in"):
        kw.read_data("t.mat")
    np.testing.assert_array_equal(kw.read_data("t.mat", samples_in="columns").X, square)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"data": np.zeros((4, 5, 6))}, r"data \(4 x 5 x 6\)"),
        ({"X": cells(A, B[1:]), "y": Y}, r"view2 is \(29, 3\), but there are 30"),
        ({"X": cells(A, B), "truelabel": cells(Y, Y[::-1])}, "differs between the views"),
        ({"X": cells(A, B), "gt": Y, "label": Y[::-1]}, "--label-column"),
        ({"raw": cells(A, B), "scaled": cells(A, B), "y": Y}, r"t\.mat:raw"),
        ({"X": cells(A, B), "outcome": Y}, "--label-column.*'outcome'"),
    ],
)
def test_unclear_matlab_files_are_refused_with_the_cause(variables, message):
    savemat("t.mat", variables)
    with pytest.raises(ValueError, match=message):
        kw.read_data("t.mat", labelled=True)


def test_variables_can_be_named():
    savemat("t.mat", {"raw": cells(B, A), "scaled": cells(A, B), "p": A, "q": B, "outcome": Y})
    assert_clean(kw.read_data("t.mat:scaled", label_column="outcome"))
    assert_clean(kw.read_data("t.mat:p,q", label_column="outcome"))
    assert_clean(kw.read_data(views={"a": "t.mat:p", "b": "t.mat:q"}, labels="t.mat:outcome"))


def test_matlab_7_3():
    shutil.copy(FILES / "version73.mat", "t.mat")
    expected = np.c_[np.arange(18).reshape(3, 6).T, np.arange(12).reshape(6, 2)]
    data = kw.read_data("t.mat")
    np.testing.assert_array_equal(data.X, expected)
    assert list(data.y) == [1, 2] * 3
    assert list(kw.read_data("t.mat", label_column="animal").y) == ["cat", "dog"] * 3

    matrix = sparse.csc_array(expected % 3 * 1.0)
    with h5py.File("t.mat", "a") as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(6))
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )
    np.testing.assert_array_equal(kw.read_data("t.mat:S").X.toarray(), matrix.toarray())


def test_a_stack_of_kernels():
    stack = np.stack([A @ A.T, B @ B.T], axis=-1)
    savemat("t.mat", {"KH": stack, "Y": Y})
    data = kw.read_data("t.mat")
    assert data.precomputed
    np.testing.assert_array_equal(data.X, stack)


def test_npz_with_names_and_groups():
    extras = {"class_names": ["x", "y", "z"], "features_b": ["u", "v", "w"], "groups": Y % 2}
    np.savez("t.npz", view_a=A, view_b=B, y=CODES, heldout_a=A[:5], **extras)
    data = kw.read_data("t.npz", groups="groups")
    assert list(data.X)[3:] == ["a:3", "b:u", "b:v", "b:w"]
    assert list(data.y) == ["xyz"[code] for code in CODES]
    assert list(data.groups) == list(Y % 2)
    run("fit", "t.npz", *QUICK, "-o", "model.kw")
    assert list(table_of(run("predict", "model.kw", "t.npz").stdout)["prediction"]) == list(data.y)


def test_npy_and_scipy_files():
    np.save("a.npy", A)
    sparse.save_npz("b.npz", sparse.coo_array(B))
    np.save("y.npy", Y[:, None])
    assert_clean(kw.read_data(views={"a": "a.npy", "b": "b.npz"}, labels="y.npy"))
    np.save("a.npy", cells(A, B))
    with pytest.raises(ValueError, match=r"a\.npy.*not a NumPy array of numbers"):
        kw.read_data("a.npy")


def test_libsvm_keeps_columns_in_place_whichever_a_file_uses():
    dump_svmlight_file(X, Y, "train", zero_based=False)
    Path("train.gz").write_bytes(gzip.compress(Path("train").read_bytes()))
    data = kw.read_data("train.gz")
    np.testing.assert_allclose(data.X.toarray()[:, 1:], X)
    assert list(data.y) == list(Y)
    Path("new.t").write_text("1 2:0.5\r\n2 3:1.5\r\n")
    new = kw.read_data("new.t", like=data).X.toarray()
    assert new.shape == (2, 8)
    assert np.argwhere(new).tolist() == [[0, 2], [1, 3]]


def test_libsvm_views_must_agree_on_the_labels():
    dump_svmlight_file(A, Y, "a.svm")
    dump_svmlight_file(B, Y, "b.svm")
    assert_clean(kw.read_data(views={"a": "a.svm", "b": "b.svm"}))
    dump_svmlight_file(B[::-1], Y[::-1], "b.svm")
    with pytest.raises(ValueError, match=r"a\.svm and b\.svm.*different labels"):
        kw.read_data(views={"a": "a.svm", "b": "b.svm"})


def test_anndata():
    data = kw.read_data(FILES / "cells.h5ad", label_column="type", groups="donor")
    np.testing.assert_array_equal(data.X.toarray(), np.arange(15).reshape(5, 3))
    assert (list(data.y), list(data.groups)) == (list("TBTBT"), ["007", "007", "8", "8", "9"])
    ages = kw.read_data(FILES / "cells.h5ad", label_column="age", task="regression")
    assert list(ages.y) == [30, 41, 52, 63, 74]
    assert "'type'" in refusal("evaluate", FILES / "cells.h5ad")


def test_mudata_matches_modalities_by_id():
    data = kw.read_data(FILES / "cells.h5mu", label_column="type")
    assert list(data.views) == ["rna", "adt"]
    expected = [[np.nan, np.nan], [8, 9], [6, 7], [4, 5], [2, 3]]
    np.testing.assert_array_equal(data.X.toarray()[:, 3:], expected)


def test_a_missing_library_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert 'pip install ".[hdf5]"' in refusal("evaluate", FILES / "cells.h5ad")


@pytest.mark.parametrize("suffix", ["mat", "npz", "npy", "h5ad", "xlsx", "parquet", "csv.gz"])
def test_a_damaged_file_is_named(suffix):
    Path(f"t.{suffix}").write_bytes(b"<html>Not found</html>" * 20)
    assert f"t.{suffix} is damaged" in refusal("evaluate", f"t.{suffix}")


def test_libsvm_serial_numbers_mark_a_kernel():
    kernel = X @ X.T
    dump_svmlight_file(np.c_[1:31, kernel], Y, "train")
    dump_svmlight_file(np.c_[[7, 7], kernel[:2]], Y[:2], "new")
    data = kw.read_data("train")
    np.testing.assert_allclose(data.X[:, :, 0], kernel)
    np.testing.assert_allclose(kw.read_data("new", like=data).X[:, :, 0], kernel[:2])
    dump_svmlight_file(np.c_[1:31, X], Y, "features")
    np.testing.assert_allclose(kw.read_data("features").X.toarray(), np.c_[np.zeros(30), X])


def test_both_matlab_versions_read_structures_and_empty_cells_alike():
    labels = ["", *np.array(["é", "b", "c"])[CODES[1:]]]
    structures = np.array([(A,), (B,)], [("X", object)])
    savemat("old.mat", {"set": structures, "y": cells(*labels)})
    shutil.copy(FILES / "version73.mat", "new.mat")
    with h5py.File("new.mat", "a") as file:
        for name in [name for name in file if name != "#refs#"]:
            del file[name]

        def stored(name, value, **attributes):
            (dataset := file.create_dataset(f"#refs#/_{name}", data=value)).attrs.update(attributes)
            return dataset.ref

        texts = [
            stored(k, np.uint16([[ord(word)]]) if word else [0, 0], MATLAB_class=b"char")
            for k, word in enumerate(labels)
        ]
        file[texts[0]].attrs["MATLAB_empty"] = 1
        file["y"] = np.array([texts], h5py.ref_dtype)
        file["set/X"] = np.array([[stored("a", A.T)], [stored("b", B.T)]], h5py.ref_dtype)
    for name in ("old.mat", "new.mat"):
        data = kw.read_data(name)
        np.testing.assert_array_equal(data.X, X[1:])
        assert list(data.y) == labels[1:]
