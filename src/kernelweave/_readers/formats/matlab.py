"""MATLAB files, as arrays, sparse matrices, texts, and lists for cell arrays."""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import matfile_version

from kernelweave._data.sample import check_indices
from kernelweave._extras import require
from kernelweave._readers.formats.block import Variables
from kernelweave._readers.formats.files import Hdf5, InputError, check_bytes, reading

_HEADER_BYTES = 128
_MATRIX = 14
_COMPRESSED = 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # numbers and text
# For each class of matrix, how many elements follow its flags: its shape, name and data.
_PARTS = {4: 3, 5: 5} | dict.fromkeys(range(6, 16), 3)
_COMPLEX = 1 << 11


def read_matlab(path: Path) -> Variables:
    with reading(path, "a MATLAB file"):
        with path.open("rb") as file:
            version = matfile_version(file)[0]
        variables = _read_hdf5(path) if version == 2 else _read_classic(path, version)
    return Variables(_flattened(variables))


def _flattened(variables: dict[str, Any]) -> dict[str, Any]:
    """A structure's fields count as variables, and a cell around a cell array is unwrapped."""
    flat: dict[str, Any] = {}
    for name, value in variables.items():
        while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list | dict):
            value = value[0]
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": item for field, item in _flattened(value).items()}
        elif value is not None:
            flat[name] = value
    return flat


def _read_classic(path: Path, version: int) -> dict[str, Any]:
    with _checked_variables(path) if version == 1 else path.open("rb") as file:
        variables = loadmat(file)
    return {name: _plain(value) for name, value in variables.items() if not name.startswith("__")}


def _plain(value: Any) -> Any:
    if sparse.issparse(value):
        check_indices(value)
        return value
    if type(value) is not np.ndarray:  # an object, such as a table, that only MATLAB can read
        return None
    if not value.size:
        return ""
    if value.dtype.names:  # each field of an array of structures is a cell array, as in 7.3
        fields = {name: _plain(value[name]) for name in value.dtype.names}
        return {name: items[0] if value.size == 1 else items for name, items in fields.items()}
    if value.dtype == object:
        return [_plain(item) for item in value.ravel(order="F")]
    if value.dtype.kind == "U":
        return value.ravel().tolist() if value.size > 1 else "".join(value.flat)
    return value


def _read_hdf5(path: Path) -> dict[str, Any]:
    with require("h5py", "hdf5", f"Reading {path}, from MATLAB 7.3,").File(path, "r") as file:
        store = Hdf5(path)
        return {name: _node(store, child) for name, child in file.items() if name[0] != "#"}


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
        return {name: _node(store, child) for name, child in node.items()}
    if node.attrs.get("MATLAB_empty") or "MATLAB_object_decode" in node.attrs:
        return "" if node.attrs.get("MATLAB_empty") else None
    values = store.read(node)
    if values.dtype == object:
        return [_node(store, node.file[reference]) for reference in values.flat]
    if kind == "char":
        texts = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in values.T]
        return texts[0] if len(texts) == 1 else texts
    return values.T


def _checked_variables(path: Path) -> io.BytesIO:
    """A file of version 5 to 7, decompressed and without whatever follows its last variable.

    SciPy crashes on an element of the wrong type, and gives up on a file that ends in stray bytes,
    as some published ones do.
    """
    content = memoryview(path.read_bytes())
    tag = struct.Struct("<II" if content[126:128] == b"IM" else ">II")
    out = io.BytesIO()
    end = _HEADER_BYTES
    out.write(content[:end])
    while end + tag.size <= len(content):
        kind, size = tag.unpack_from(content, end)
        if kind not in (_MATRIX, _COMPRESSED):
            break
        start = end
        end += tag.size + size
        if end > len(content):
            raise InputError(f"{path} is cut short. Copy or download it again.")
        variable: bytes | memoryview = content[start:end]
        if kind == _COMPRESSED:
            stream = zlib.decompressobj()
            size = tag.unpack(stream.decompress(variable[tag.size :], tag.size))[1]
            check_bytes(path, out.tell() + size)
            # Asking for one byte too many makes zlib read on to the checksum.
            body = stream.decompress(stream.unconsumed_tail, size + 1)
            if len(body) > size:
                raise ValueError("a variable is longer than it says")
            variable = tag.pack(_MATRIX, len(body)) + body
        _check_types(variable, tag)
        out.write(variable)
    out.seek(0)
    return out


def _check_types(variable: bytes | memoryview, tag: struct.Struct) -> None:
    position = pending = 0
    while position + tag.size <= len(variable):
        kind, size = tag.unpack_from(variable, position)
        position += tag.size
        if kind == _MATRIX and not pending:
            if size:
                flags = tag.unpack_from(variable, position + tag.size)[0]
                position += 2 * tag.size
                pending = _PARTS.get(flags & 0xFF, 0)
                if pending and flags & _COMPLEX:
                    pending += 1
        elif kind & 0xFFFF in _PLAIN_TYPES:
            is_within_tag = kind > 0xFFFF
            position += 0 if is_within_tag else size + -size % 8
            pending = max(pending - 1, 0)
        else:
            raise ValueError("an element has the wrong type")
    if pending:
        raise ValueError("a matrix lacks its data")
