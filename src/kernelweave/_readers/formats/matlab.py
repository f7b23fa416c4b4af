"""MATLAB files, as arrays, sparse matrices, texts, and lists for cell arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import matfile_version

from kernelweave._extras import require
from kernelweave._io.sparse_indices import check_indices
from kernelweave._readers.formats.block import Bundle
from kernelweave._readers.formats.files import Address, reading
from kernelweave._readers.formats.hdf5 import Hdf5
from kernelweave._readers.formats.matlab_elements import checked_variables
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.guesses.variables import sort_variables


def read_matlab(address: Address, options: TableOptions, label: str | None) -> Bundle:
    path = address.path
    with reading(path, "a MATLAB file"):
        with path.open("rb") as file:
            version = matfile_version(file)[0]
        variables = _read_hdf5(path) if version == 2 else _read_classic(path, version)
    return sort_variables(address, _flattened(variables), options, label)


def _flattened(variables: dict[str, Any]) -> dict[str, Any]:
    """A structure's fields count as variables, and a cell around a cell array is unwrapped."""
    flat: dict[str, Any] = {}
    for name, value in variables.items():
        while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list | dict):
            value = value[0]
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": own for field, own in _flattened(value).items()}
        elif value is not None:
            flat[name] = value
    return flat


def _read_classic(path: Path, version: int) -> dict[str, Any]:
    with checked_variables(path) if version == 1 else path.open("rb") as file:
        variables = loadmat(file)
    return {name: _plain(value) for name, value in variables.items() if not name.startswith("__")}


def _plain(value: Any) -> Any:
    if sparse.issparse(value):
        check_indices(value)
        return value
    if type(value) is not np.ndarray:  # an object, such as a table, that only MATLAB can read
        return None
    if value.dtype.names:
        records = [{name: _plain(own[name]) for name in value.dtype.names} for own in value.flat]
        return records[0] if len(records) == 1 else records
    if value.dtype == object:
        return [_plain(item) for item in value.ravel(order="F")]
    if value.dtype.kind == "U":
        return value.tolist() if value.size > 1 else "".join(value.flat)
    return value


def _read_hdf5(path: Path) -> dict[str, Any]:
    with require("h5py", "hdf5", f"Reading {path}, from MATLAB 7.3,").File(path, "r") as file:
        store = Hdf5(path)
        return {name: _node(store, own) for name, own in file.items() if name[0] != "#"}


def _node(store: Hdf5, node: Any) -> Any:
    """Version 7.3 stores every array transposed, and cells as references."""
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"double")).decode()
    if "MATLAB_sparse" in node.attrs:
        starts = store.read(node["jc"]).astype(np.int64)
        shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
        if "data" not in node:
            return sparse.csc_array(shape)
        rows = store.read(node["ir"]).astype(np.int64)
        return _plain(sparse.csc_array((store.read(node["data"]), rows, starts), shape=shape))
    if not hasattr(node, "dtype"):
        return {name: _node(store, own) for name, own in node.items()}
    if node.attrs.get("MATLAB_empty") or "MATLAB_object_decode" in node.attrs:
        return None
    values = store.read(node)
    if values.dtype == object:
        return [_node(store, node.file[reference]) for reference in values.flat]
    if kind == "char":
        texts = ["".join(map(chr, row)) for row in values.T.tolist()]
        return texts[0] if len(texts) == 1 else texts
    return values.T
