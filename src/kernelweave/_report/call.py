"""A call of `evaluate` as Python, so that a report says how to make it again."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from kernelweave._estimators.base import Estimator
from kernelweave._evaluation.question import HoldOut, Question

_LONGEST_SETTING = 2000  # characters; past that, as with hundreds of views, its name stands for it


def as_call(estimators: Any, hold_out: HoldOut, question: Question, variables: list[str]) -> str:
    """The call with every setting that is not the default.

    `variables` names the arguments that hold data, which are written as variables of those names.
    """
    arguments = [_in_full(estimators), "X", "y"]
    for settings in (hold_out, question):
        for field in fields(settings):
            if field.name in variables or field.name == "random_state":
                continue
            value = getattr(settings, field.name)
            if value != field.default:
                arguments.append(f"{field.name}={value!r}")
    arguments += [f"{name}={name}" for name in variables]
    arguments.append(f"random_state={question.random_state!r}")
    return f"evaluate({', '.join(arguments)})"


def _in_full(estimators: Any) -> str:
    """The user's estimators as Python. scikit-learn's own `repr` would shorten our views."""
    if isinstance(estimators, Mapping):
        items = [f"{name!r}: {_in_full(estimator)}" for name, estimator in estimators.items()]
        return "{" + ", ".join(items) + "}"
    if not isinstance(estimators, Estimator):
        return " ".join(repr(estimators).split())
    defaults = type(estimators)().get_params(deep=False)
    changed = []
    for name, value in estimators.get_params(deep=False).items():
        text = repr(value)
        if text == repr(defaults[name]):
            continue
        if len(text) >= _LONGEST_SETTING:
            text = name
        changed.append(f"{name}={text}")
    return f"{type(estimators).__name__}({', '.join(changed)})"
