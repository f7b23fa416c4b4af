"""Values to and from JSON and arrays, which anyone may have written.

`CLASSES` holds the only classes that are ever built from a file. What a file holds is `Any` until
the schema has checked it.
"""

from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from math import isfinite
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from kernelweave import kernels, transforms, weights
from kernelweave._arrays import Array, Sparse, is_sparse
from kernelweave._data.ids import ids_of
from kernelweave._data.sample import check_indices
from kernelweave._exports import HOMES, exported
from kernelweave._io.schema import RECORDS
from kernelweave._kernels.formulas import Precomputed
from kernelweave._kernels.kernel import Multiple, Product, Sum

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"

_MOST_MENTIONS = 100  # of an array, on average
_TWISTER_WORDS = 624

_ESTIMATORS = [
    name for name, home in HOMES.items() if home.startswith("_estimators.") and name != "Signature"
]


def _parts() -> dict[str, type]:
    """The other classes that a file may name: public settings, such as kernels, and records."""
    parts: dict[str, type] = {kind.__name__: kind for kind in (Precomputed, Sum, Product, Multiple)}
    for module in (kernels, transforms, weights):
        for name in module.__all__:
            kind = getattr(module, name)
            if isinstance(kind, type) and issubclass(kind, BaseEstimator):
                parts[name] = kind
    return parts | {name: record.kind for name, record in RECORDS.items()}


_PARTS = _parts()
_RECORD_OF = {record.kind: record for record in RECORDS.values()}


class _Classes(Mapping[str, type]):
    """The classes by their stored names. An estimator is imported only once a file names it."""

    def __getitem__(self, name: str) -> type:
        return exported(name) if name in _ESTIMATORS else _PARTS[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*_ESTIMATORS, *_PARTS])

    def __len__(self) -> int:
        return len(_ESTIMATORS) + len(_PARTS)


CLASSES = _Classes()


class Encoder:
    """Turns a value into JSON data, setting its arrays aside in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._positions: dict[int, int] = {}
        self._frames: list[tuple[pd.DataFrame, Json]] = []

    def __call__(self, value: object) -> Json:
        if isinstance(value, np.floating):
            return self(float(value))
        if isinstance(value, np.generic):
            return self(value.item())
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
        if isinstance(value, pd.DataFrame):
            return self._frame(value)
        tag, parts = _taken_apart(value)
        if isinstance(parts, dict):
            return {tag: {name: self(part) for name, part in parts.items()}}
        return {tag: self(parts)}

    def _frame(self, frame: pd.DataFrame) -> Json:
        """Equal frames share one array, as a similarity matrix is both a parameter and a part."""
        for earlier, data in self._frames:
            if earlier is frame or earlier.equals(frame):
                return data
        cells = frame.to_numpy(na_value=np.nan).ravel()
        data = {"frame": self([cells, list(frame.index), list(frame.columns)])}
        self._frames.append((frame, data))
        return data


def _taken_apart(value: Any) -> tuple[str, list[object] | dict[str, object]]:
    """The tag and the parts of a value, which may be anything that a user set as a parameter."""
    if type(value) in _RECORD_OF:
        record = _RECORD_OF[type(value)]
        return record.name, record.stored_values(value)
    kind = type(value).__name__
    if CLASSES.get(kind) is type(value):
        assert isinstance(value, BaseEstimator)
        return kind, value.get_params(deep=False)
    if isinstance(value, slice | range):
        return kind, [value.start, value.stop, value.step]
    if isinstance(value, pd.Series):
        labels = None if ids_of(value) is None else list(value.index)
        return "series", [list(value), labels]
    if isinstance(value, Mapping):
        return "dict", [list(item) for item in value.items()]
    if isinstance(value, pd.Interval):
        return "interval", [value.left, value.right, value.closed]
    if is_sparse(value):
        return "csr", [value.data, value.indices, value.indptr, list(value.shape)]
    if isinstance(value, np.random.RandomState) and "key" in value.get_state(legacy=False)["state"]:
        return "random", list(value.get_state())
    for tag, container in (("tuple", tuple), ("objects", np.ndarray), ("index", pd.Index)):
        if isinstance(value, container):
            return tag, list(value)
    if callable(value):
        raise ValueError(
            f"The model cannot be saved: it holds your own function {value!r}, and model files "
            "hold no code, so that opening one is always safe. Pickle the model instead, or "
            "compute the kernel yourself and use a Similarity or kernels='precomputed'."
        )
    raise ValueError(
        f"The model cannot be saved: it holds a {kind}, which is not one of kernelweave's own "
        "types, and model files hold no code. Pickle the model instead."
    )


class Decoder:
    """Turns JSON data and its arrays back into a value. Any exception means that it is none."""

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
        if tag in RECORDS:
            return RECORDS[tag].build(state)
        return _with_parameters(CLASSES[tag], state)


def _with_parameters(kind: type, parameters: dict[str, object]) -> object:
    """An estimator or a setting. Parameters that the file lacks take their defaults."""
    unknown = parameters.keys() - signature(kind).parameters.keys()
    if unknown:
        raise ValueError(f"{min(unknown)!r} is not a parameter that a file may set")
    return kind(**parameters)


def _objects(items: list[object]) -> Array:
    """An array of the items. np.array would unroll one, which may be a range of any length."""
    return np.fromiter(items, object, len(items))


def _index(items: list[object]) -> pd.Index:
    return pd.Index(_objects(items)).infer_objects()


def _series(parts: list[object]) -> pd.Series:
    values, labels = parts
    if not (isinstance(values, list) and isinstance(labels, list | None)):
        raise ValueError("a series is not two lists")
    index = None if labels is None else _index(labels)
    return pd.Series(_objects(values), index).infer_objects()


def _frame(parts: list[Any]) -> pd.DataFrame:
    cells, index, columns = parts
    if not (
        isinstance(cells, np.ndarray) and isinstance(index, list) and isinstance(columns, list)
    ):
        raise ValueError("a frame is not an array and two lists")
    values = cells.reshape(len(index), len(columns))
    return pd.DataFrame(values, _index(index), _index(columns), values.dtype, copy=False)


def _csr(parts: list[Any]) -> Sparse:
    *arrays, (n_rows, width) = parts
    if [getattr(array, "ndim", 0) for array in arrays] != [1, 1, 1]:
        raise ValueError("a sparse matrix is not three arrays")
    matrix = sparse.csr_array(tuple(arrays), shape=(n_rows, width))
    check_indices(matrix)
    return matrix


def _random(state: list[Any]) -> np.random.RandomState:
    key = state[1]
    position = state[2]
    # NumPy would read past the key from any other position.
    if key.shape != (_TWISTER_WORDS,) or position not in range(_TWISTER_WORDS + 1):
        raise ValueError("a random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(tuple(state))
    return generator


_BUILDERS: dict[str, Callable[[list[Any]], object]] = {
    "tuple": tuple,
    "dict": lambda pairs: {key: value for key, value in pairs},  # noqa: C416, dict unrolls a pair
    "slice": lambda parts: slice(*parts),
    "range": lambda parts: range(*parts),
    "objects": _objects,
    "index": _index,
    "series": _series,
    "frame": _frame,
    "interval": lambda parts: pd.Interval(*parts),
    "csr": _csr,
    "random": _random,
}
