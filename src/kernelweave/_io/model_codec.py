"""A model as JSON and arrays, and the only classes that are ever built from a file."""

from collections.abc import Mapping
from dataclasses import fields
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

import kernelweave
from kernelweave import kernels, weights
from kernelweave._arrays import Array
from kernelweave._data.join import ids_of
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Lookup, Sample
from kernelweave._fit.low_rank.descent import Descent
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.reservoir import Reservoir
from kernelweave._fit.low_rank.stream import Stream
from kernelweave._gram.tiling import Reference
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Function, Precomputed
from kernelweave._kernels.kernel_set import KernelSet, Member
from kernelweave._model.basis import Basis
from kernelweave._model.expansion import Expansion
from kernelweave._model.planes import Planes
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._outcomes.schemes import Scheme
from kernelweave._transforms.scaling import Profile, Quantile, Root, Scaling, Standard, TfIdf

# These names and the classes' fields are the file format: see docs/model-files.md before a change.
_RECORDS = [
    Basis,
    Channel,
    Descent,
    Expansion,
    Features,
    KernelLayout,
    KernelSet,
    Layout,
    Lookup,
    Member,
    Planes,
    Profile,
    Quantile,
    Reference,
    Reservoir,
    Root,
    RowBasis,
    RowExpansion,
    Sample,
    Scaling,
    Scheme,
    Standard,
    Stream,
    TfIdf,
]
_SETTINGS = [
    getattr(module, name)
    for module in (kernelweave, kernels, weights)
    for name in module.__all__
    if name[0].isupper() and issubclass(getattr(module, name), BaseEstimator)
]
CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_RECORDS, *_SETTINGS, Precomputed)}
# What scikit-learn's meta-estimators hang on an estimator is no part of the model.
FOREIGN = ("_metadata_request", "_sklearn_", "_parent_", "_skl_")


class Encoder:
    """Turns a value into JSON data, setting its arrays aside in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return self(float(value) if isinstance(value, np.floating) else value.item())
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype != object:
            if id(value) not in self._positions:
                self._positions[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {"array": self._positions[id(value)]}
        tag, parts = _taken_apart(value)
        if isinstance(parts, dict):
            return {tag: {name: self(part) for name, part in parts.items()}}
        return {tag: self(parts)}


def _taken_apart(value: Any) -> tuple[str, Any]:
    kind = type(value).__name__
    if CLASSES.get(kind) is type(value):
        if not isinstance(value, BaseEstimator):
            return kind, {field.name: getattr(value, field.name) for field in fields(value)}
        return kind, {k: v for k, v in vars(value).items() if not k.startswith(FOREIGN)}
    if isinstance(value, slice | range):
        return kind, [value.start, value.stop, value.step]
    if isinstance(value, pd.Series):
        return "series", [list(value), None if ids_of(value) is None else list(value.index)]
    if isinstance(value, Mapping):
        return "dict", [list(item) for item in value.items()]
    if isinstance(value, pd.Interval):
        return "interval", [value.left, value.right, value.closed]
    if sparse.issparse(value):
        return "csr", [value.data, value.indices, value.indptr, list(value.shape)]
    if isinstance(value, np.random.RandomState) and "key" in value.get_state(False)["state"]:
        return "random", list(value.get_state())
    for tag, container in (("tuple", tuple), ("objects", np.ndarray), ("index", pd.Index)):
        if isinstance(value, container):
            return tag, list(value)
    if isinstance(value, Function) or callable(value):
        raise ValueError(
            f"The model cannot be saved: it holds your own function {value!r}, and model files "
            "hold no code, so that opening one is always safe. Pickle the model instead, or "
            "compute the kernel yourself and use kernels='precomputed'."
        )
    raise ValueError(
        f"The model cannot be saved: it holds a {kind}, which is not one of kernelweave's own "
        "types, and model files hold no code. Pickle the model instead."
    )
