"""NumPy's files."""

from pathlib import Path

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array
from kernelweave._readers.formats.block import (
    Block,
    Bundle,
    Variables,
    as_annotation,
    as_view,
    distinct_names,
)
from kernelweave._readers.formats.files import InputError, check_archive, reading
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions

# Objects need pickle, which would run code from the file.
_REMEDY = "Save it again; turn arrays of objects into text or numbers with .astype(str) or float"


def read_npy(path: Path, options: TableOptions) -> Bundle | Variables:
    with reading(path, "a NumPy array of numbers or text", _REMEDY):
        # Mapping first checks the stated shape against the file, before memory is taken.
        array = _checked(np.array(np.lib.format.open_memmap(path, mode="r")))
    if options.scope in SIDE_FILES:
        if (values := as_annotation(array)) is None:
            raise InputError(f"{path} is {array.shape}, not one entry for each sample.")
        return Bundle(str(path), {}, {"y": Block(str(path), values)})
    if array.ndim > 2:
        return Variables(data=array)
    array = array.T if options.samples_in == "columns" else array
    return Bundle(str(path), {"data": as_view(str(path), array)})


def read_npz(path: Path, part: str | None) -> Bundle | Variables:
    """`view_NAME` arrays with `y`, or one of SciPy's sparse matrices, or any named arrays."""
    with reading(path, "a NumPy archive of numbers and text", _REMEDY):
        check_archive(path)
        with np.load(path, allow_pickle=False) as archive:
            if {"format", "shape", "data"} <= set(archive):
                return Bundle(str(path), {"data": as_view(str(path), sparse.load_npz(path))})
            arrays = {k: _checked(item) for k, item in archive.items() if hasattr(item, "dtype")}
    views = {
        name.removeprefix("view_"): as_view(f"{path}:{name}", array)
        for name, array in arrays.items()
        if name.startswith("view_")
    }
    if not views:
        return Variables(arrays)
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
        codes = annotations["y"].values
        names = arrays["class_names"].ravel()
        if codes.dtype.kind in "iu" and np.isin(codes, np.arange(len(names))).all():
            annotations["y"].values = names.astype(str).astype(object)[codes]
    return Bundle(str(path), views, annotations, "y" if "y" in annotations else None).only(part)


def _checked(array: Array) -> Array:
    """Raise on invalid characters, which NumPy accepts and Python later fails on."""
    if array.dtype.kind == "U":
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return array
