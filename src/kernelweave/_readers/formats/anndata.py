"""AnnData and MuData files: each modality's X is a view, and the columns of obs are annotations.

They are read with h5py, by their published layout. The anndata package would load every layer
and embedding too, and would hold pandas back to the versions that it supports.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array
from kernelweave._extras import require
from kernelweave._readers.formats.block import Block, Bundle, as_view, distinct_names
from kernelweave._readers.formats.files import Hdf5, InputError, reading


def read_anndata(path: Path, part: str | None) -> Bundle:
    h5py = require("h5py", "hdf5", f"Reading {path}")
    bundle, store = Bundle(str(path), {}), Hdf5(path)
    with reading(path, "an AnnData or MuData file"), h5py.File(path, "r") as file:
        modalities = {"data": file}
        if "mod" in file:
            order = file["mod"].attrs.get("mod-order", list(file["mod"]))
            modalities = {name: file["mod"][name] for name in order}
            bundle.annotations |= _annotations(store, file["obs"], str(path))
        for name, group in modalities.items():
            source = f"{path}:{name}" if "mod" in file else str(path)
            if "X" not in group:
                raise InputError(f"{source} has no matrix X. Set X to the layer that you want.")
            view = as_view(source, _matrix(store, group["X"]))
            view.ids = _ids(store, group["obs"], source)
            view.columns = distinct_names(_index(store, group["var"]))
            if view.values.shape != (len(view.ids), len(view.columns)):
                raise ValueError("X does not have the shape of obs and var")
            bundle.views[name] = view
            for column, block in _annotations(store, group["obs"], source).items():
                bundle.annotations.setdefault(column, block)
                if "mod" in file:
                    bundle.annotations.setdefault(f"{name}:{column}", block)
    return bundle.only(part)


def _matrix(store: Hdf5, node: Any) -> Any:
    if hasattr(node, "dtype"):
        return store.read(node)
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


def _annotations(store: Hdf5, frame: Any, source: str) -> dict[str, Block]:
    ids = _ids(store, frame, source)
    return {
        name: Block(f"{source}, column {name!r}", _column(store, frame[name]), ids)
        for name in frame.attrs["column-order"]
    }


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
