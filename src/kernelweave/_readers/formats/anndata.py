"""AnnData and MuData files: their matrices are views, and the columns of obs are annotations.

They are read with h5py, by their published layout. The anndata package would load every layer
and embedding too, and would hold pandas back to the versions that it supports.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table
from kernelweave._checks import listing
from kernelweave._extras import require
from kernelweave._readers.formats.block import Block, Bundle, as_view, distinct_names, natural_order
from kernelweave._readers.formats.cells import as_text
from kernelweave._readers.formats.files import Hdf5, InputError, reading

if TYPE_CHECKING:
    from h5py import HLObject as Node


# The layouts that this reader knows. The format promises that a later one may differ.
_ENCODINGS = {
    "anndata": "0.1.0",
    "MuData": "0.1.0",
    "raw": "0.1.0",
    "dataframe": "0.2.0",
    "array": "0.2.0",
    "string-array": "0.2.0",
    "categorical": "0.2.0",
    "csr_matrix": "0.1.0",
    "csc_matrix": "0.1.0",
    "nullable-integer": "0.1.0",
    "nullable-boolean": "0.1.0",
    "nullable-string-array": "0.1.0",
}


@dataclass
class _Matrix:
    """A matrix in the file, with its cells' IDs and the frame that names its columns, if any."""

    node: "Node"
    ids: pd.Index
    variables: "Node | None"


def read_anndata(path: Path, part: str | None, with_views: bool) -> Bundle:
    h5py = require("h5py", "hdf5", f"Reading {path}")
    bundle = Bundle(str(path), {})
    store = Hdf5(path)
    with reading(path, "an AnnData or MuData file"), h5py.File(path, "r") as file:
        _check_encoding(store, file)
        if "mod" in file and file.attrs.get("axis", 0) == 1:
            raise InputError(
                f"{path} is MuData with axis=1: its parts are batches of cells with the same "
                "features, and no views. Join them with anndata.concat, and save that as .h5ad."
            )
        order = file["mod"].attrs.get("mod-order", list(file["mod"])) if "mod" in file else []
        groups = {"": file} | {name: file["mod"][name] for name in order}
        matrices: dict[str, _Matrix] = {}
        for modality, group in groups.items():
            _check_encoding(store, group)
            source = f"{path}:{modality}".rstrip(":")
            ids = _ids(store, group["obs"], source)
            for name in group["obs"].attrs["column-order"]:
                block = _annotation(store, group["obs"][name], f"{source}, column {name!r}", ids)
                bundle.annotations[name] = _merged(bundle.annotations.get(name), block)
                if modality:
                    bundle.annotations[f"{modality}:{name}"] = block
            matrices |= _matrices(group, modality, ids, masks=list(order))
        for name in _picked(path, matrices, part) if with_views else ():
            view = _view(store, matrices[name], f"{path}:{name}".removesuffix(":data"))
            bundle.views[_short(name).replace("/", "_")] = view
        others = [name for name in matrices if name not in bundle.views]
        if part is None and others:
            bundle.notes.append(f"not used: {listing(others, len(others))}")
    return bundle


def _check_encoding(store: Hdf5, node: "Node") -> None:
    kind = node.attrs.get("encoding-type")
    version = node.attrs.get("encoding-version", "0")
    if kind is not None and natural_order(version) > natural_order(_ENCODINGS.get(kind, "0")):
        raise InputError(
            f"{store.path} stores {node.name} as {kind!r} in encoding-version {version}, which "
            "this release does not read. Save it with an earlier anndata, or export it."
        )


def _annotation(store: Hdf5, node: "Node", source: str, ids: pd.Index) -> Block:
    """A column of obs that cannot be read matters only if it is asked for."""
    try:
        return Block(source, _column(store, node), ids)
    except InputError as error:
        return Block(source, np.full(len(ids), np.nan), ids, fault=str(error))


def _matrices(group: "Node", modality: str, ids: pd.Index, masks: list[str]) -> dict[str, _Matrix]:
    """MuData keeps a mask of each modality's cells among its embeddings."""
    variables = {"X": "var", "raw/X": "raw/var"}
    variables |= {f"layers/{key}": "var" for key in group.get("layers", ())}
    variables |= {f"obsm/{key}": "" for key in group.get("obsm", ()) if key not in masks}
    found = {}
    for key, frame in variables.items():
        # X=None and raw=None are stored as nothing, or as a dataset without a shape.
        is_stored = isinstance(group.get(key.rpartition("/")[0] or "."), type(group["obs"]))
        if is_stored and key in group and getattr(group[key], "shape", ()) is not None:
            name = modality or "data" if key == "X" else f"{modality}/{key}".lstrip("/")
            found[name] = _Matrix(group[key], ids, group[frame] if frame else None)
    return found


def _short(name: str) -> str:
    return re.sub("(layers|obsm)/|(?<=raw)/X$", "", name)


def _view(store: Hdf5, matrix: _Matrix, source: str) -> Block:
    view = as_view(source, _values(store, matrix.node))
    view.ids = matrix.ids
    if matrix.variables is not None:
        view.columns = distinct_names(_index(store, matrix.variables))
    elif "column-order" in matrix.node.attrs:
        view.columns = [str(name) for name in matrix.node.attrs["column-order"]]
    if len(view) != len(view.ids) or (view.columns and view.values.shape[1] != len(view.columns)):
        raise ValueError(f"{matrix.node.name} does not have the shape of obs and var")
    return view


def _picked(path: Path, matrices: dict[str, _Matrix], part: str | None) -> list[str]:
    """Each X, or the matrices in the list `part`, whose names may leave out layers/ and obsm/."""
    names = [name for name in matrices if "/" not in name]
    if part is not None:
        known = {_short(name): name for name in matrices}
        names = [name if name in matrices else known.get(name, name) for name in part.split(",")]
    unknown = [name for name in names if name not in matrices]
    if unknown or not names:
        raise InputError(
            f"{path} has no matrix {listing(unknown or 'X')}. Name one of those that it holds, as "
            f"{path}:NAME; they are {listing(matrices, 50) or 'none'}."
        )
    return names


def _merged(first: Block | None, second: Block) -> Block:
    """One column from two modalities, by sample ID. They may differ only where one has a gap."""
    if first is None:
        return second
    ours, theirs = (pd.Series(block.values, block.ids).dropna() for block in (first, second))
    both = ours.index.intersection(theirs.index)
    fault = first.fault or second.fault
    for name in both[ours[both].map(as_text) != theirs[both].map(as_text)][:1]:
        fault = (
            f"{first.source}, and {second.source}, conflict: {name!r} is {listing([ours[name]])} "
            f"and {listing([theirs[name]])}. Make them agree, or name one as MODALITY:COLUMN."
        )
    merged = pd.concat([ours, theirs.drop(both)])
    return Block(first.source, merged.to_numpy(), merged.index, fault=fault)


def _values(store: Hdf5, node: "Node") -> Table:
    _check_encoding(store, node)
    if hasattr(node, "dtype"):
        return store.read(node)
    if "column-order" in node.attrs:  # obsm may hold data frames
        columns = {name: _column(store, node[name]) for name in node.attrs["column-order"]}
        words = [name for name, column in columns.items() if column.dtype.kind not in "fiub"]
        if words:
            raise InputError(
                f"{store.path} has words in {node.name}, column {listing(words)}, where numbers "
                "are needed. Export that table as CSV, or drop the column."
            )
        return np.column_stack(list(columns.values()))
    kinds = {"csr_matrix": sparse.csr_array, "csc_matrix": sparse.csc_array}
    kind = kinds[node.attrs["encoding-type"]]
    parts = tuple(store.read(node[name]) for name in ("data", "indices", "indptr"))
    return kind(parts, shape=tuple(node.attrs["shape"]))


def _index(store: Hdf5, frame: "Node") -> list[str]:
    _check_encoding(store, frame)
    return [str(name) for name in _column(store, frame[frame.attrs["_index"]])]


def _ids(store: Hdf5, frame: "Node", source: str) -> pd.Index:
    ids = pd.Index(_index(store, frame), dtype=object)
    if not ids.is_unique:
        raise InputError(
            f"{source} repeats the sample ID {ids[ids.duplicated()][0]!r}. Call "
            "obs_names_make_unique() before saving it."
        )
    return ids


def _column(store: Hdf5, node: "Node") -> Array:
    _check_encoding(store, node)
    if hasattr(node, "dtype"):
        values = store.read(node, text=node.dtype.kind in "OS")
        if "categories" not in node.attrs:
            return values
        codes = values
        categories = node.file[node.attrs["categories"]]  # before anndata 0.8
    elif "codes" in node:
        codes = store.read(node["codes"])
        categories = node["categories"]
    else:
        values = _column(store, node["values"])
        values = values.astype(float if values.dtype.kind in "fiu" else object)
        return np.where(store.read(node["mask"]), np.nan, values)
    names = [str(name) for name in _column(store, categories)]
    return np.array([*names, None], object)[codes]
