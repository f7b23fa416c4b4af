"""A fitted estimator to and from the manifest and the arrays of a model file."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._estimators.base import Estimator, fitted_attributes, fitted_model, with_model
from kernelweave._io import upgrade
from kernelweave._io.schema import MODEL
from kernelweave._io.upgrade_columns import from_format_2
from kernelweave._io.value_codec import CLASSES, Decoder, Encoder, Json
from kernelweave._model.basis import CombinedKernel
from kernelweave._outcomes.kinds import can_predict
from kernelweave._runtime.devices import check_device_name
from kernelweave._runtime.resources import Resources


def encode(estimator: Estimator) -> tuple[dict[str, Json], list[Array]]:
    """The estimator's parts of a manifest, and their arrays."""
    parts = {
        "estimator": _with_plain_views(estimator),
        "model": fitted_model(estimator),
        "attributes": _changed_attributes(estimator),
    }
    encoder = Encoder()
    return {name: encoder(part) for name, part in parts.items()}, encoder.arrays


def _changed_attributes(estimator: Estimator) -> dict[str, object]:
    """The attributes that the user added or changed, such as renamed `classes_`."""
    derived = fitted_attributes(estimator)
    parameters = estimator.get_params(deep=False)
    changed = {}
    for name, value in vars(estimator).items():
        if name.startswith("_") or name in parameters:
            continue
        if name not in derived or not _equal(value, derived[name]):
            changed[name] = value
    return changed


def _with_plain_views(estimator: Estimator) -> Estimator:
    """The estimator, with the columns that they selected in place of any functions in `views`."""
    given = estimator.views or {}
    if not any(map(callable, given.values())):
        return estimator
    layout = fitted_model(estimator).layout
    names = np.array(layout.column_names if layout.textual else range(layout.width))
    views = {}
    for view, columns in layout.views.items():
        selector = given.get(view, columns)
        views[view] = names[columns].tolist() if callable(selector) else selector
    plain = copy(estimator)
    plain.views = views
    return plain


def decode(manifest: dict[str, Any], arrays: list[Array]) -> Estimator:
    """The estimator that `encode` took apart. Any exception means that this is not one."""
    decoder = Decoder(arrays)
    number = manifest["format"]
    if number == 1:
        estimator = _from_format_1(manifest["model"], decoder)
    else:
        stored = manifest["model"]
        estimator = _assembled(
            estimator=decoder(manifest["estimator"]),
            model=from_format_2(stored, decoder) if number == 2 else decoder(stored),
            attributes=decoder(manifest["attributes"]),
        )
    if number < 3 and hasattr(estimator, "margin_prior"):  # there was only the paper's
        fitted_model(estimator).record.chosen["margin_prior"] = "exponential"
        estimator.margin_prior_ = "exponential"
    return estimator


def _from_format_1(data: Json, decoder: Decoder) -> Estimator:
    ((name, content),) = upgrade.with_todays_fields(data).items()
    kind = CLASSES[name]
    state = {key: decoder(part) for key, part in content.items()}
    model = upgrade.take_model(state)
    parameters = {key: state.pop(key) for key in kind().get_params() if key in state}
    estimator = _assembled(kind(**parameters), model, state)
    lacking = fitted_attributes(estimator).keys() - state.keys()
    if lacking:
        raise ValueError(f"it lacks {min(lacking)}")
    upgrade.rehash(model)
    return estimator


def _assembled(estimator: object, model: Any, attributes: dict[str, object]) -> Estimator:
    """The estimator with its model and its changed attributes, once all three are checked."""
    if not (isinstance(estimator, Estimator) and MODEL(model, {})):
        raise ValueError("it does not hold an estimator and a model")
    same_outcome = can_predict(estimator, model.outcome)
    is_kernel = isinstance(model.predictor, CombinedKernel)
    if not same_outcome or is_kernel != hasattr(estimator, "transform"):
        raise ValueError("its estimator and its model predict different things")
    Resources(estimator.n_jobs, estimator.max_memory)  # prediction needs these to be valid
    check_device_name(estimator.device)
    derived = fitted_attributes(with_model(estimator, model))
    for name, value in attributes.items():
        if name.startswith("_") or (name not in derived and hasattr(estimator, name)):
            raise ValueError(f"{name!r} is not an attribute that a file may set")
        if name in derived and not _may_replace(value, derived[name]):
            raise ValueError(f"the rest of the model disagrees with its {name}")
        setattr(estimator, name, value)
    return estimator


def _equal(first: object, second: object) -> bool:
    if isinstance(second, pd.DataFrame):
        return second.equals(first)
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def _may_replace(value: object, original: object) -> bool:
    """Whether an attribute may have been changed to this value."""
    if _equal(value, original):
        return True
    if isinstance(original, np.ndarray) and isinstance(value, np.ndarray | list):
        return np.shape(value) == original.shape and not np.any(pd.isna(value))
    return type(value) is type(original)
