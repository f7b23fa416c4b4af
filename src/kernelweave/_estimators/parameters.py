"""Reading an estimator's parameters, and reaching into those that are given by view."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from kernelweave._checks import check_choice, check_number
from kernelweave._kernels.specification import as_kernel
from kernelweave._outcomes.classes import Classes

MED_STRENGTHS = [1.25, 2.0, 4.0, 8.0, 32.0]
SVM_STRENGTHS = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0]
_MULTICLASS = ("auto", "ovr", "ovo")


def read_strengths(
    name: str, value: Any, automatic: list[float], above: float = 0.0
) -> list[float]:
    """The values of c or C to try, ascending. Those of a list that are not above `above` go."""
    if isinstance(value, str) and value == "auto":
        return automatic
    values = list(value) if isinstance(value, list | tuple | range) or np.ndim(value) else [value]
    for number in values:
        check_number(name, number, above=-np.inf if above and len(values) == 1 else 0)
    if not (kept := sorted({float(number) for number in values if number > above})):
        reason = ": up to 1, the margin prior is met by a model that learns nothing" * bool(above)
        raise ValueError(f"{name} must be greater than {above:g}{reason}. Got {name}={value!r}.")
    return kept


def kernel_options(estimator: Any) -> dict[str, Any]:
    """The estimator's parameters that `KernelMethod` takes as they are."""
    names = (
        "kernels",
        "normalize",
        "weights",
        "per_class_weights",
        "tol",
        "max_iter",
        "warm_start",
    )
    return {name: getattr(estimator, name) for name in names if hasattr(estimator, name)}


def classes_of(estimator: Any) -> Classes:
    check_choice("multiclass", multiclass := getattr(estimator, "multiclass", "ovr"), _MULTICLASS)
    # At a given c the model stays the exact optimum of its paper's problem.
    strength = getattr(estimator, "c", getattr(estimator, "C", None))
    is_tuned = isinstance(strength, str) and strength == "auto"
    return Classes(
        multiclass=multiclass, learns_offsets=is_tuned, class_weight=estimator.class_weight
    )


def nested_params(prefix: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping | list | tuple):
        children = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    else:
        has_params = hasattr(value, "get_params") and not isinstance(value, type)
        children = value.get_params(deep=False) if has_params else {}
    params = {}
    for key, child in children.items():
        params[f"{prefix}__{key}"] = child
        params |= nested_params(f"{prefix}__{key}", child)
    return params


def with_param(kernels: Any, path: list[str], value: Any, key: str) -> Any:
    """A changed copy: the same dict or kernel object may be in use elsewhere."""
    if not path:
        return value
    head, *rest = path
    if isinstance(kernels, Mapping) and head in kernels:
        return {**kernels, head: with_param(kernels[head], rest, value, key)}
    if isinstance(kernels, list | tuple) and head.isdigit() and int(head) < len(kernels):
        changed = list(kernels)
        changed[int(head)] = with_param(kernels[int(head)], rest, value, key)
        return changed
    if isinstance(kernels, str) and kernels not in ("auto", "precomputed"):
        kernels = as_kernel(kernels)
    if not hasattr(kernels, "set_params"):
        raise ValueError(f"Invalid parameter {key!r}: there is no {head!r} in {kernels!r}.")
    return clone(kernels).set_params(**{"__".join(path): value})
