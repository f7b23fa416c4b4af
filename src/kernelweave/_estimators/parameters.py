"""Reading an estimator's parameters, and reaching into those that are given by view."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone

from kernelweave._checks import check_choice, check_number, is_auto
from kernelweave._fit.objective import DEFAULT_TOL, Objective, RegularisationPath
from kernelweave._kernels.specification import as_kernel
from kernelweave._outcomes.classes import Classes
from kernelweave._solvers.losses import MED, BaseLoss

# c, C or alpha: "auto", a number, or numbers to choose from.
Strengths: TypeAlias = str | float | Iterable[float]

MED_PATH = RegularisationPath([1.25, 2.0, 4.0, 8.0, 32.0])
_WEAK_STRENGTHS = [0.01, 0.03, 0.1, 0.3]  # which only the Gaussian prior allows
_MARGIN_PRIORS = ("auto", "exponential", "gaussian")
SVM_PATH = RegularisationPath([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])
_MULTICLASS = ("auto", "ovr", "ovo")


def as_list(value: Any) -> list[Any]:
    """The items of a parameter that is one value or several."""
    has_items = isinstance(value, list | tuple | range) or np.ndim(value) > 0
    return list(value) if has_items else [value]


def read_strengths(name: str, value: Strengths) -> list[float]:
    """The positive numbers that a parameter gives, distinct and ascending."""
    numbers = as_list(value)
    for number in numbers:
        check_number(name, number, above=0)
    if not numbers:
        raise ValueError(f"{name} must be greater than 0. Got {name}={value!r}.")
    return sorted({float(number) for number in numbers})


def read_path(value: Strengths, automatic: RegularisationPath) -> RegularisationPath:
    """The values of C to choose from."""
    return automatic if is_auto(value) else RegularisationPath(read_strengths("C", value))


def read_med(margin_prior: str, c: Strengths) -> tuple[MED, RegularisationPath]:
    """MED's loss, and the values of c to choose from."""
    check_choice("margin_prior", margin_prior, _MARGIN_PRIORS)
    if is_auto(c) and margin_prior != "exponential":
        path = RegularisationPath(_WEAK_STRENGTHS + MED_PATH.strengths, is_unimodal=True)
        return MED(margin_prior=margin_prior), path
    if margin_prior == "gaussian":
        return MED(margin_prior="gaussian"), RegularisationPath(read_strengths("c", c))
    remedy = ' For a c_ that came with margin_prior_="gaussian", also pass margin_prior="gaussian".'
    return MED(), read_med_path(c, remedy)


def read_med_path(value: Strengths, remedy: str = "") -> RegularisationPath:
    """The values of c for the exponential prior. Those of a list up to 1 are dropped."""
    if is_auto(value):
        return MED_PATH
    numbers = as_list(value)
    for number in numbers:
        check_number("c", number, above=-np.inf if len(numbers) == 1 else 0)
    usable = sorted({float(number) for number in numbers if number > 1})
    if not usable:
        raise ValueError(
            "c must be greater than 1: up to 1, the margin prior is met by a model that learns "
            f"nothing. Got c={value!r}.{remedy}"
        )
    return RegularisationPath(usable)


def objective_of(
    estimator: BaseEstimator, loss: BaseLoss, strength_name: str | None, path: RegularisationPath
) -> Objective:
    """A loss and its strengths, with the estimator's settings for the solver."""
    is_left_to_us = _chooses_strength(estimator) and is_auto(getattr(estimator, "rank", None))
    return Objective(
        loss=loss,
        path=path,
        strength_name=strength_name,
        may_stop_early=is_left_to_us and np.array_equal(estimator.tol, DEFAULT_TOL),
        per_class_weights=getattr(estimator, "per_class_weights", False),
        tol=estimator.tol,
        max_iter=estimator.max_iter,
        warm_start=getattr(estimator, "warm_start", False),
    )


def classes_of(estimator: BaseEstimator) -> Classes:
    """A classifier's outcome, before it has seen any labels."""
    multiclass = getattr(estimator, "multiclass", "ovr")
    check_choice("multiclass", multiclass, _MULTICLASS)
    # At a given c the model stays the exact optimum of its paper's problem.
    learns_offsets = _chooses_strength(estimator)
    return Classes(
        multiclass=multiclass, learns_offsets=learns_offsets, class_weight=estimator.class_weight
    )


def _chooses_strength(estimator: BaseEstimator) -> bool:
    return is_auto(getattr(estimator, "c", getattr(estimator, "C", None)))


def nested_params(prefix: str, value: Any) -> dict[str, Any]:
    """All that lies inside a parameter, by key, position or name, as `get_params` lists it."""
    if isinstance(value, Mapping):
        children = dict(value)
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))
    elif hasattr(value, "get_params") and not isinstance(value, type):
        children = value.get_params(deep=False)
    else:
        children = {}
    params = {}
    for key, child in children.items():
        params[f"{prefix}__{key}"] = child
        params |= nested_params(f"{prefix}__{key}", child)
    return params


def with_param(kernels: Any, path: list[str], value: Any, key: str) -> Any:
    """A copy with `value` at the end of the path. The original may be in use elsewhere."""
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
