"""AnnData and MuData files: their matrices are views, and the columns of obs are annotations.

They are read with h5py, by their published layout. The anndata package would load every layer
and embedding too, and would hold pandas back to the versions that it supports.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._extras import require
from kernelweave._readers.formats.block import Block, Bundle, as_view, distinct_names
from kernelweave._readers.formats.cells import as_text
from kernelweave._readers.formats.files import Hdf5, InputError, reading


def read_anndata(path: Path, part: str | None, with_views: bool) -> Bundle:
    h5py = require("h5py", "hdf5", f"Reading {path}")
    bundle, store = Bundle(str(path), {}), Hdf5(path)
    with reading(path, "an AnnData or MuData file"), h5py.File(path, "r") as file:
        order = file["mod"].attrs.get("mod-order", list(file["mod"])) if "mod" in file else []
        groups = {"": file} | {name: file["mod"][name] for name in order}
        matrices = {}
        for modality, group in groups.items():
            source = f"{path}:{modality}".rstrip(":")
            ids = _ids(store, group["obs"], source)
            for name in group["obs"].attrs["column-order"]:
                block = Block(f"{source}, column {name!r}", _column(store, group["obs"][name]), ids)
                bundle.annotations[name] = _merged(bundle.annotations.get(name), block)
                bundle.annotations |= {f"{modality}:{name}": block} if modality else {}
            keys = [f"{slot}/{key}" for slot in ("layers", "obsm") for key in group.get(slot, ())]
            # MuData keeps a mask of each modality's cells among its embeddings.
            for key in ["X", *(key for key in keys if key.removeprefix("obsm/") not in order)]:
                # X=None is stored as nothing, or as a dataset without a shape.
                if key in group and getattr(group[key], "shape", ()) is not None:
                    name = modality or "data" if key == "X" else f"{modality}/{key}".lstrip("/")
                    matrices[name] = group, key, ids
        for name in _picked(path, matrices, part) if with_views else ():
            group, key, ids = matrices[name]
            view = as_view(f"{path}:{name}".removesuffix(":data"), _matrix(store, group[key]))
            names = None if key.startswith("obsm") else distinct_names(_index(store, group["var"]))
            view.ids, view.columns = ids, names
            if len(view) != len(ids) or (names and view.values.shape[1] != len(names)):
                raise ValueError(f"{key} does not have the shape of obs and var")
            bundle.views[re.sub("(layers|obsm)/", "", name).replace("/", "_")] = view
        if part is None and (others := [name for name in matrices if name not in bundle.views]):
            bundle.notes.append(f"not used: {listing(others, len(others))}")
    return bundle


def _picked(path: Path, matrices: dict[str, Any], part: str | None) -> list[str]:
    """Each X, or the matrices in the list `part`, whose names may leave out layers/ and obsm/."""
    names = [name for name in matrices if "/" not in name]
    if part is not None:
        known = {re.sub("(layers|obsm)/", "", name): name for name in matrices}
        names = [name if name in matrices else known.get(name, name) for name in part.split(",")]
    if (unknown := [name for name in names if name not in matrices]) or not names:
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
    both, fault = ours.index.intersection(theirs.index), first.fault
    for name in both[ours[both].map(as_text) != theirs[both].map(as_text)][:1]:
        fault = (
            f"{first.source}, and {second.source}, conflict: {name!r} is {listing([ours[name]])} "
            f"and {listing([theirs[name]])}. Make them agree, or name one as MODALITY:COLUMN."
        )
    merged = pd.concat([ours, theirs.drop(both)])
    return Block(first.source, merged.to_numpy(), merged.index, fault=fault)


def _matrix(store: Hdf5, node: Any) -> Any:
    if hasattr(node, "dtype"):
        return store.read(node)
    if "column-order" in node.attrs:  # obsm may hold data frames
        return np.column_stack([_column(store, node[name]) for name in node.attrs["column-order"]])
    kinds = {"csr_matrix": sparse.csr_array, "csc_matrix": sparse.csc_array}
    kind = kinds[node.attrs["encoding-type"]]
    parts = tuple(store.read(node[name]) for name in ("data", "indices", "indptr"))
    return kind(parts, shape=tuple(node.attrs["shape"]))


def _index(store: Hdf5, frame: Any) -> list[str]:
    return [str(name) for name in _column(store, frame[frame.attrs["_index"]])]


def _ids(store: Hdf5, frame: Any, source: str) -> pd.Index:
    ids = pd.Index(_index(store, frame), dtype=object)
    if not ids.is_unique:
        raise InputError(
            f"{source} repeats the sample ID {ids[ids.duplicated()][0]!r}. Call "
            "obs_names_make_unique() before saving it."
        )
    return ids


def _column(store: Hdf5, node: Any) -> Array:
    if hasattr(node, "dtype"):
        values = store.read(node, text=node.dtype.kind in "OS")
        if "categories" not in node.attrs:
            return values
        codes, categories = values, node.file[node.attrs["categories"]]  # before anndata 0.8
    elif "codes" in node:
        codes, categories = store.read(node["codes"]), node["categories"]
    else:
        values = _column(store, node["values"])
        values = values.astype(float if values.dtype.kind in "fiu" else object)
        return np.where(store.read(node["mask"]), np.nan, values)
    names = [str(name) for name in _column(store, categories)]
    return np.array([*names, None], object)[codes]
