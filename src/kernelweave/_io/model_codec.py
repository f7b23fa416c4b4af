"""A model as JSON and arrays, and the only classes that are ever built from a file."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

import kernelweave
from kernelweave import kernels, weights
from kernelweave._arrays import Array
from kernelweave._data.ids import ids_of
from kernelweave._io.schema import RECORDS
from kernelweave._kernels.formulas import Function, Precomputed

_SETTINGS = [
    getattr(module, name)
    for module in (kernelweave, kernels, weights)
    for name in module.__all__
    if name[0].isupper() and issubclass(getattr(module, name), BaseEstimator)
]
CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_SETTINGS, Precomputed)}
CLASSES |= {name: record.kind for name, record in RECORDS.items()}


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
        if kind not in RECORDS:
            return kind, value.get_params(deep=False)
        return kind, {name: getattr(value, name) for name in RECORDS[kind].fields}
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
