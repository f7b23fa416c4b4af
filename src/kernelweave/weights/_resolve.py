"""From the `weights` argument to a weighting."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import pandas as pd

from kernelweave._checks import listing
from kernelweave._data.ids import ids_of
from kernelweave.weights._alignment import Alignment, Nonlinear
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import Weighting
from kernelweave.weights._consensus import Consensus
from kernelweave.weights._easymkl import EasyMKL
from kernelweave.weights._evidence import Evidence
from kernelweave.weights._fixed import Given, Uniform
from kernelweave.weights._grid import Grid
from kernelweave.weights._lp_norm import LpNorm

BY_NAME: dict[str, Callable[[], Weighting]] = {
    "uniform": Uniform,
    "evidence": Evidence,
    "grid": Grid,
    "lpnorm": LpNorm,
    "l1": LpNorm,
    "l2": partial(LpNorm, p=2.0),
    "simplemkl": partial(LpNorm, solver="simplemkl"),
    "group_lasso": partial(LpNorm, solver="group_lasso"),
    "alignment": Alignment,
    "consensus": Consensus,
    "easymkl": EasyMKL,
    "nonlinear": Nonlinear,
}


def resolve_weighting(
    weights: Any, views: list[str], offers: frozenset[str], other_views: Collection[str] = ()
) -> Weighting:
    """The weighting that the argument asks for, checked against the views and the labels.

    `offers` holds "targets" if the task has any, and "classes" if they are classes. `other_views`
    is as in `weights_by_name`.
    """
    weighting = _as_weighting(weights, views, offers, other_views)
    if weighting.required_labels is not None and weighting.required_labels not in offers:
        raise ValueError(
            f"{type(weighting).__name__} needs {weighting.required_labels} to learn from, which "
            "this task lacks. Use weights='auto', 'uniform' or numbers."
        )
    weighting.check_parameters(len(views))
    if not isinstance(weighting, Nonlinear):
        return weighting
    if not isinstance(weighting.weights, str | Weighting):
        raise ValueError("Nonlinear's weights must be a weighting or its name, not numbers.")
    inner = resolve_weighting(weighting.weights, views, offers)
    if isinstance(inner, Nonlinear):
        raise ValueError("Nonlinear cannot hold another Nonlinear; raise its degree instead.")
    return Nonlinear(weighting.degree, inner) if weighting.degree > 1 else inner


def _as_weighting(
    weights: Any, views: list[str], offers: frozenset[str], other_views: Collection[str]
) -> Weighting:
    if isinstance(weights, Weighting):
        return weights
    if isinstance(weights, pd.Series) and ids_of(weights) is not None:
        return Given(weights.to_dict(), views, other_views)
    if not isinstance(weights, str):
        return Given(weights, views, other_views)
    if weights == "auto":
        return Automatic() if "targets" in offers else Uniform()
    if weights not in BY_NAME:
        raise ValueError(f"weights={weights!r} is unknown; use {listing(['auto', *BY_NAME], 20)}.")
    return BY_NAME[weights]()
