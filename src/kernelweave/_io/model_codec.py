"""A model to and from JSON and arrays, which anyone may have written.

`CLASSES` holds the only classes that are ever built from a file.
"""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from math import isfinite
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

import kernelweave
from kernelweave import kernels, transforms, weights
from kernelweave._arrays import Array
from kernelweave._data.ids import ids_of
from kernelweave._data.sample import check_indices
from kernelweave._estimators.base import (
    Estimator,
    fitted_attributes,
    fitted_model,
    outcome_for,
    with_model,
)
from kernelweave._io import upgrade
from kernelweave._io.schema import MODEL, RECORDS
from kernelweave._kernels.formulas import Function, Precomputed
from kernelweave._model.basis import CombinedKernel
from kernelweave._runtime.devices import check_device_name
from kernelweave._runtime.resources import Resources

_ESTIMATORS = [
    name
    for name, home in kernelweave._HOMES.items()
    if home.startswith("_estimators.") and name != "Signature"
]
_SETTINGS = [
    getattr(module, name)
    for module in (kernels, transforms, weights)
    for name in module.__all__
    if name[0].isupper() and issubclass(getattr(module, name), BaseEstimator)
]
_PARTS: dict[str, Any] = {kind.__name__: kind for kind in (*_SETTINGS, Precomputed)}
_PARTS |= {name: record.kind for name, record in RECORDS.items()}


class _Classes(Mapping[str, Any]):
    """By name. An estimator is imported only once a file names it."""

    def __getitem__(self, name: str) -> Any:
        return getattr(kernelweave, name) if name in _ESTIMATORS else _PARTS[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*_ESTIMATORS, *_PARTS])

    def __len__(self) -> int:
        return len(_ESTIMATORS) + len(_PARTS)


CLASSES = _Classes()
_MOST_MENTIONS, _TWISTER_WORDS = 100, 624


class _Encoder:
    """Turns a value into JSON data, setting its arrays aside in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return self(float(value) if isinstance(value, np.floating) else value.item())
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, PathLike):
            return fspath(value)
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
    for record in RECORDS.values():
        if type(value) is record.kind:
            return record.name, record.stored_values(value)
    kind = type(value).__name__
    if CLASSES.get(kind) is type(value):
        return kind, value.get_params(deep=False)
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


def encode(estimator: Estimator) -> tuple[dict[str, Any], list[Array]]:
    """The estimator's parts of a manifest, and their arrays."""
    derived, parameters = fitted_attributes(estimator), estimator.get_params(deep=False)
    attributes = {
        name: value
        for name, value in vars(estimator).items()
        if not (name.startswith("_") or name in parameters)
        and not (name in derived and _equal(value, derived[name]))
    }
    if any(map(callable, (views := estimator.views or {}).values())):  # as what they selected
        layout, estimator = fitted_model(estimator).layout, copy(estimator)
        names = np.array(layout.column_names if layout.textual else range(layout.width))
        chosen = layout.views.items()
        estimator.views = {
            v: names[c].tolist() if callable(views.get(v)) else views.get(v, c) for v, c in chosen
        }
    parts = {"estimator": estimator, "model": fitted_model(estimator), "attributes": attributes}
    encoder = _Encoder()
    return {name: encoder(part) for name, part in parts.items()}, encoder.arrays


def decode(manifest: dict[str, Any], arrays: list[Array]) -> Estimator:
    """The estimator that `encode` took apart. Any exception means that this is not one."""
    decoder = _Decoder(arrays)
    if manifest["format"] > 1:
        return _assembled(*(decoder(manifest[key]) for key in ("estimator", "model", "attributes")))
    ((name, content),) = upgrade.with_todays_fields(manifest["model"]).items()
    model = upgrade.take_model(state := {key: decoder(part) for key, part in content.items()})
    parameters = {key: state.pop(key) for key in CLASSES[name]().get_params() if key in state}
    estimator = _assembled(CLASSES[name](**parameters), model, state)
    for name in fitted_attributes(estimator).keys() - state.keys():
        raise ValueError(f"it lacks {name}")
    upgrade.rehash(model)
    return estimator


def _equal(first: Any, second: Any) -> bool:
    if isinstance(second, pd.DataFrame):
        return second.equals(first)
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def _assembled(estimator: Any, model: Any, attributes: dict[str, Any]) -> Estimator:
    """`attributes` are those that the user added or changed, such as renamed `classes_`."""
    if not (isinstance(estimator, Estimator) and MODEL(model, {})):
        raise ValueError("it does not hold an estimator and a model")
    same_outcome = type(model.outcome) is type(outcome_for(estimator))
    is_kernel = isinstance(model.predictor, CombinedKernel)
    if not same_outcome or is_kernel != hasattr(estimator, "transform"):
        raise ValueError("its estimator and its model predict different things")
    Resources(estimator.n_jobs, estimator.max_memory)  # prediction needs these to be valid
    check_device_name(estimator.device)
    derived = fitted_attributes(with_model(estimator, model))
    for name, value in attributes.items():
        if name.startswith("_") or (name not in derived and hasattr(estimator, name)):
            raise ValueError(f"{name!r} is not an attribute that a file may set")
        if name in derived and not (_equal(value, derived[name]) or _fits(value, derived[name])):
            raise ValueError(f"the rest of the model disagrees with its {name}")
        setattr(estimator, name, value)
    return estimator


def _fits(value: Any, original: Any) -> bool:
    """Whether an attribute may have been changed to this value."""
    if isinstance(original, np.ndarray) and isinstance(value, np.ndarray | list):
        return np.shape(value) == original.shape and not np.any(pd.isna(value))
    return type(value) is type(original)


class _Decoder:
    def __init__(self, arrays: list[Array]) -> None:
        self.arrays = arrays
        # Each mention of an array can cost a pass over it, or a copy.
        self._allowance = _MOST_MENTIONS * sum(array.nbytes for array in arrays) + 10**7

    def __call__(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((tag, content),) = data.items()
        if tag == "array":
            self._allowance -= self.arrays[content].nbytes
            if self._allowance < 0:
                raise ValueError("it mentions its arrays too often")
            return self.arrays[content]
        if tag == "float":
            return float(content)
        if tag in _BUILDERS and isinstance(content, list):
            return _BUILDERS[tag](self(content))
        if tag not in CLASSES:
            raise ValueError(f"{tag!r} is not one of this release's types")
        state = {name: self(part) for name, part in content.items()}
        if tag not in RECORDS:
            return _with_parameters(CLASSES[tag], state)
        return RECORDS[tag].build(state)


def _with_parameters(kind: Any, parameters: dict[str, Any]) -> Any:
    """Parameters that the file lacks take their defaults."""
    for name in parameters.keys() - kind().get_params(deep=False).keys():
        raise ValueError(f"{name!r} is not a parameter that a file may set")
    return kind(**parameters)


def _objects(items: list[Any]) -> Array:
    """Unlike np.array, this does not unroll an item, which may be a range of any length."""
    return np.fromiter(items, object, len(items))


def _index(items: list[Any]) -> pd.Index:
    return pd.Index(_objects(items)).infer_objects()


def _series(parts: list[Any]) -> pd.Series:
    values, labels = parts
    if not (isinstance(values, list) and isinstance(labels, list | None)):
        raise ValueError("a series is not two lists")
    return pd.Series(_objects(values), None if labels is None else _index(labels)).infer_objects()


def _csr(parts: list[Any]) -> Any:
    *arrays, (n_rows, width) = parts
    if [getattr(array, "ndim", 0) for array in arrays] != [1, 1, 1]:
        raise ValueError("a sparse matrix is not three arrays")
    matrix = sparse.csr_array(tuple(arrays), shape=(n_rows, width))
    check_indices(matrix)
    return matrix


def _random(state: list[Any]) -> np.random.RandomState:
    # NumPy would read past the key from any other position.
    if state[2] not in range(state[1].size + 1) or state[1].shape != (_TWISTER_WORDS,):
        raise ValueError("a random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(tuple(state))
    return generator


_BUILDERS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "dict": lambda pairs: {key: value for key, value in pairs},  # noqa: C416, dict unrolls a pair
    "slice": lambda parts: slice(*parts),
    "range": lambda parts: range(*parts),
    "objects": _objects,
    "index": _index,
    "series": _series,
    "interval": lambda parts: pd.Interval(*parts),
    "csr": _csr,
    "random": _random,
}
