"""The outcome of a transformer, which takes labels of any kind."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.events import is_survival
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.survival import Survival


class _AnyClasses(Classes):
    fewest = 1  # a transformer can be fitted although there is nothing to tell apart


BY_TASK = {"classification": _AnyClasses, "regression": Numbers, "survival": Survival}


def outcome_of(y: Any) -> Outcome:
    if y is None:
        return Outcome()
    if is_survival(y):
        return Survival()
    if (values := np.asarray(y)).dtype.kind not in "fiu":
        return _AnyClasses()
    # Whole numbers that seldom repeat, such as ages, are a quantity too.
    many = len(np.unique(values)) > max(values.size / 2, 20)
    is_quantity = many or type_of_target(values) not in ("binary", "multiclass")
    return Numbers() if is_quantity else _AnyClasses()
