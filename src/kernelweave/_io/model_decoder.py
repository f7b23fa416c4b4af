"""A model from JSON and arrays that anyone may have written."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array
from kernelweave._estimators.base import Estimator, outcome_for, with_model
from kernelweave._io import upgrade
from kernelweave._io.model_codec import CLASSES
from kernelweave._io.schema import MODEL, RECORDS
from kernelweave._io.sparse_indices import check_indices
from kernelweave._model.basis import CombinedKernel
from kernelweave._runtime.devices import check_device_name
from kernelweave._runtime.resources import Resources

_MOST_MENTIONS, _TWISTER_WORDS = 100, 624


def decode(manifest: dict[str, Any], arrays: list[Array]) -> Estimator:
    """The estimator that `Encoder` took apart. Any exception means that this is not one."""
    decoder = _Decoder(arrays)
    if manifest["format"] > 1:
        return _assembled(decoder(manifest["estimator"]), decoder(manifest["model"]))
    ((name, content),) = upgrade.with_todays_fields(manifest["model"]).items()
    model = upgrade.take_model(state := {key: decoder(part) for key, part in content.items()})
    attributes = {key: state.pop(key) for key in list(state) if key.endswith("_")}
    upgrade.finish(
        estimator := _assembled(_with_parameters(CLASSES[name], state), model), attributes
    )
    return estimator


def _assembled(estimator: Any, model: Any) -> Estimator:
    if not (isinstance(estimator, Estimator) and MODEL(model, {})):
        raise ValueError("it does not hold an estimator and a model")
    is_kernel = isinstance(model.predictor, CombinedKernel)
    if type(model.outcome) is not type(outcome_for(estimator)) or is_kernel != hasattr(
        estimator, "transform"
    ):
        raise ValueError("its estimator and its model predict different things")
    Resources(estimator.n_jobs, estimator.max_memory)  # prediction needs these to be valid
    check_device_name(estimator.device)
    return with_model(estimator, model)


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
        if odd := {*state, *RECORDS[tag].added} ^ RECORDS[tag].fields.keys():
            raise ValueError(f"a {tag} lacks, or should not have, the field {min(odd)!r}")
        return CLASSES[tag](**state)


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
