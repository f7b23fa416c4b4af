"""The stored records behind a regression's intervals and its Gaussian process."""

import numpy as np

from kernelweave._data.converters.base import DATE
from kernelweave._io.schema.checks import (
    FLAG,
    Record,
    Sizes,
    array,
    either,
    list_of,
    number,
    optional,
    reals,
    whole,
)
from kernelweave._io.schema.predictors import BASIS, basis_sizes
from kernelweave._model.later_errors import LaterErrors
from kernelweave._model.model import Model
from kernelweave._model.process import Process
from kernelweave._model.reach import Reach
from kernelweave._model.uncertainty import geometry_of
from kernelweave._outcomes.numbers import Numbers


def _horizons_rise(later: LaterErrors, sizes: Sizes) -> bool:
    return len(later.horizons) > 0 and bool((np.diff(later.horizons) >= 0).all())


def _are_targets(values: object, sizes: Sizes) -> bool:
    """Whether these are targets, each of which has more than gaps."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return False
    gaps = np.isnan(values)
    return reals("n s")(np.where(gaps, 0, values), sizes) and not gaps.all(axis=0).any()


def reach_fits(model: Model, sizes: Sizes) -> bool:
    """Whether a reach is a regression's, with columns of dates and a group for each kept row."""
    reach = model.reach
    if reach is None:
        return True
    if not isinstance(model.outcome, Numbers):
        return False
    for later in reach.later:
        kinds = model.layout.view_kinds(sizes["views"][later.table]) or []
        if kinds[later.column : later.column + 1] != [DATE]:
            return False
    geometry = None if reach.groups is None else geometry_of(model)
    if geometry is None or reach.groups is None:
        return True
    return len(geometry.basis.centres) in (0, len(reach.groups))


LATER_ERRORS = Record(
    LaterErrors,
    {
        "table": whole(0, "t"),
        "column": whole(0),
        "last": number(),
        "horizons": reals("q", above=0),
        "variances": reals("q s", at_least=0),
    },
    rules={"horizons": _horizons_rise},
)
REACH = Record(Reach, {"groups": optional(array("i", "_")), "later": list_of(LATER_ERRORS)})
PROCESS = Record(
    Process,
    {
        "basis": BASIS,
        "mix": either(reals("k", at_least=0), reals("s k", at_least=0)),
        "view_mixes": reals("v k", at_least=0),
        "targets": _are_targets,
        "row_weights": reals("n", above=0),
        "ridge": either(number(above=0), reals("s", above=0)),
        "flatters": FLAG,
        "seen": array("b", "n"),
    },
    basis_sizes,
    rules={"unseen rows": lambda process, sizes: not process.seen.all()},
)
