"""A model from JSON and arrays that anyone may have written."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._io.model_checks import check_parts
from kernelweave._io.model_codec import CLASSES, FOREIGN
from kernelweave._io.sparse_indices import check_indices

_MOST_MENTIONS, _TWISTER_WORDS = 100, 624


def decode(data: Any, arrays: list[Array]) -> MultiViewEstimator:
    """The estimator that `Encoder` took apart. Any exception means that this is not one."""
    decoder = _Decoder(arrays)
    model = decoder(data)
    if [part for part in decoder.parts if isinstance(part, MultiViewEstimator)] != [model]:
        raise ValueError("it does not hold one estimator")
    check_parts(model, decoder.parts)
    return model


class _Decoder:
    """`parts` collects the records and settings, the inner ones first."""

    def __init__(self, arrays: list[Array]) -> None:
        self.arrays, self.parts = arrays, list[Any]()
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
        kind, state = CLASSES[tag], {name: self(part) for name, part in content.items()}
        build = _settings if issubclass(kind, BaseEstimator) else _record
        self.parts.append(build(kind, state))
        return self.parts[-1]


def _settings(kind: Any, state: dict[str, Any]) -> Any:
    """Parameters that the file lacks take their defaults. Only estimators hold anything else."""
    built = kind()
    for name in state.keys() - built.get_params(deep=False).keys():
        fitted = issubclass(kind, MultiViewEstimator) and not name.startswith(FOREIGN)
        if not fitted or hasattr(kind, name):
            raise ValueError(f"{name!r} is not an attribute that a file may set")
    vars(built).update(state)
    return built


def _record(kind: Any, state: dict[str, Any]) -> Any:
    hints = _field_types(kind)
    for name, value in state.items():
        if name not in hints or not _conforms(value, hints[name]):
            raise ValueError(f"a {kind.__name__} has no {type(value).__name__} as its {name!r}")
    return kind(**state)


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _conforms(value: Any, hint: Any) -> bool:
    origin = np.ndarray if hint == Array else get_origin(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in get_args(hint))
    if origin is list:
        return isinstance(value, list) and all(_conforms(own, *get_args(hint)) for own in value)
    return hint is Any or isinstance(value, int | float if hint is float else origin or hint)


def _objects(items: list[Any]) -> Array:
    """Unlike np.array, this does not unroll an item, which may be a range of any length."""
    return np.fromiter(items, object, len(items))


def _index(items: list[Any]) -> pd.Index:
    return pd.Index(_objects(items)).infer_objects()


def _series(parts: list[Any]) -> pd.Series:
    values, labels = parts
    if not _conforms(values, list[Any]) or not _conforms(labels, list[Any] | None):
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
