"""NumPy files and LIBSVM's sparse text."""

import io
import re
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from kernelweave._readers.block import Block, Bundle
from kernelweave._readers.files import (
    MOST_ARRAY_BYTES,
    MOST_COLUMNS,
    Address,
    InputError,
    check_archive,
    check_size,
    read_bytes,
    reading,
)
from kernelweave._readers.options import SIDE_FILES, TableOptions
from kernelweave._readers.sheet import distinct_names
from kernelweave._readers.variables import as_annotation, as_view, sort_variables

_LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight")
_LIBSVM_LINE = re.compile(
    rb"^[-+]?[\d.]+(e[-+]?\d+)?[ \t]+(qid:\d+ +)?\d+:[-+]?[\d.]", re.MULTILINE
)


def read_npy(address: Address, options: TableOptions, label: str | None) -> Bundle:
    path = address.path
    with reading(path, "a NumPy array of numbers or text"):
        # Mapping first checks the stated shape against the file, before memory is taken.
        array = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
    if options.scope in SIDE_FILES:
        if (values := as_annotation(array)) is None:
            raise InputError(f"{path} is {array.shape}, not one entry for each sample.")
        return Bundle(str(path), {}, {"y": Block(str(path), values)})
    if array.ndim > 2:
        return sort_variables(address, {"data": array}, options, None)
    array = array.T if options.samples_in == "columns" else array
    return Bundle(str(path), {"data": as_view(str(path), array)})


def read_npz(address: Address, options: TableOptions, label: str | None) -> Bundle:
    """`view_NAME` arrays with `y`, or one of SciPy's sparse matrices, or any named arrays."""
    path = address.path
    with reading(path, "a NumPy archive of numbers and text"):
        check_archive(path, MOST_ARRAY_BYTES)
        with np.load(path, allow_pickle=False) as archive:
            if {"format", "shape", "data"} <= set(archive):
                return Bundle(str(path), {"data": as_view(str(path), sparse.load_npz(path))})
            arrays = dict(archive)
    views = {
        name.removeprefix("view_"): as_view(f"{path}:{name}", array)
        for name, array in arrays.items()
        if name.startswith("view_")
    }
    if not views:
        return sort_variables(address, arrays, options, label)
    for name, view in views.items():
        names = arrays.get(f"features_{name}")
        if names is not None and names.shape == view.values.shape[1:]:
            view.columns = distinct_names(names.astype(str).tolist())
    annotations = {
        name: Block(f"{path}:{name}", values)
        for name, array in arrays.items()
        if not name.startswith(("view_", "features_")) and name != "class_names"
        if array.ndim == 1 or name == "y"
        if (values := as_annotation(array)) is not None
    }
    if "y" in annotations and "class_names" in arrays:
        codes, names = annotations["y"].values, arrays["class_names"]
        if codes.dtype.kind in "iu" and np.isin(codes, np.arange(len(names))).all():
            annotations["y"].values = names.astype(str).astype(object)[codes]
    bundle = Bundle(str(path), views, annotations, "y" if "y" in annotations else None)
    return bundle if options.scope in SIDE_FILES else bundle.only(address.part)


def is_libsvm(address: Address) -> bool:
    """LIBSVM's own files have no extension, or one such as .t, so their first lines tell."""
    if address.suffix in (".csv", ".tsv") or not address.path.is_file():
        return False
    if address.suffix in _LIBSVM_SUFFIXES:
        return True
    return _LIBSVM_LINE.search(read_bytes(address.path, 1 << 16)) is not None


def read_libsvm(path: Path) -> Bundle:
    content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    with reading(path, "in LIBSVM's format, with lines such as '1 3:0.5 7:2'"):
        # Read from 0, so that a column keeps its place whichever columns this file happens to use.
        lines = io.BytesIO(b"\n".join(content.splitlines()))
        values, labels = load_svmlight_file(lines, zero_based=True)
    if not len(labels):
        raise InputError(f"{path} is empty.")
    check_size(path, values.shape[1], MOST_COLUMNS, "columns")
    view = Block(str(path), sparse.csr_array(values), open_ended=True)
    return Bundle(str(path), {"data": view}, {"y": Block(str(path), labels)}, "y")
