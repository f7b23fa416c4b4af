"""From the `weights` argument to a weighting."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.ids import ids_of
from kernelweave.weights._alignment import Alignment, Nonlinear
from kernelweave.weights._automatic import Automatic
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._consensus import Consensus
from kernelweave.weights._easymkl import EasyMKL
from kernelweave.weights._evidence import Evidence
from kernelweave.weights._grid import Grid
from kernelweave.weights._lp_norm import LpNorm


class Fixed(Weighting):
    """Weights that the user gave, one for each kernel or for each view; uniform if None."""

    uses_model = False
    on_sample = False

    def __init__(self, values: Any = None, views: list[str] | None = None) -> None:
        self.values = values
        self.views = views

    def check_parameters(self, n_units: int) -> None:
        if self.values is None:
            return
        given = list(self.values.values()) if isinstance(self.values, Mapping) else self.values
        flat = np.iterable(given) and all(np.ndim(item) == 0 for item in given)
        numbers = np.asarray(given if flat else None)
        if numbers.ndim != 1 or numbers.dtype.kind not in "fiu":
            raise ValueError(
                f"weights={self.values!r} is not a name, a weighting object, or a list or dict "
                "of numbers."
            )
        if not (np.isfinite(numbers).all() and (numbers >= 0).all() and numbers.any()):
            raise ValueError(
                f"weights must be finite, non-negative and not all zero; got {listing(numbers)}."
            )

    def suits(self, names: list[str]) -> bool:
        """Whether these numbers are for kernels of these names, or else for the views."""
        if isinstance(self.values, Mapping):
            return set(self.values) in (set(names), set(self.views or ()))
        return len(self.values) in (len(names), len(self.views or ()))

    def learn(self, problem: Problem) -> Array:
        if self.values is None:
            return np.full(problem.gram.n_kernels, 1 / problem.gram.n_kernels)
        names, views, values = problem.kernel_names, self.views or [], self.values
        if isinstance(values, Mapping):
            keys = next((keys for keys in (views, names) if set(values) == set(keys)), None)
            if keys is None:
                raise ValueError(
                    f"weights names {listing(values)}, but must name each view "
                    f"({listing(views, 20)}) or each kernel ({listing(names)})."
                )
            values = [values[key] for key in keys]
        values = np.array(values, np.float64)
        if len(values) == len(names):
            return values
        if len(values) != len(views):
            raise ValueError(
                f"weights has {len(values)} numbers, but needs one for each of the {len(views)} "
                f"views or each of the {len(names)} kernels."
            )
        shares = problem.view_shares
        return shares @ (values / shares.sum(axis=0))


BY_NAME: dict[str, Callable[[], Weighting]] = {
    "uniform": Fixed,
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


def resolve_weighting(weights: Any, views: list[str], offers: frozenset[str]) -> Weighting:
    """`offers` holds "targets" if the task has any, and "classes" if they are classes."""
    weighting: Weighting
    if isinstance(weights, Weighting):
        weighting = weights
    elif isinstance(weights, pd.Series) and ids_of(weights) is not None:
        weighting = Fixed(weights.to_dict(), views)
    elif not isinstance(weights, str):
        weighting = Fixed("None" if weights is None else weights, views)
    elif weights == "auto":
        weighting = Automatic() if "targets" in offers else Fixed()
    elif weights in BY_NAME:
        weighting = BY_NAME[weights]()
    else:
        raise ValueError(f"weights={weights!r} is unknown; use {listing(['auto', *BY_NAME], 20)}.")
    if weighting.required_labels is not None and weighting.required_labels not in offers:
        raise ValueError(
            f"{type(weighting).__name__} needs {weighting.required_labels} to learn from, which "
            "this task lacks. Use weights='auto', 'uniform' or numbers."
        )
    weighting.check_parameters(len(views))
    if isinstance(weighting, Nonlinear):
        if not isinstance(weighting.weights, str | Weighting):
            raise ValueError("Nonlinear's weights must be a weighting or its name, not numbers.")
        inner = resolve_weighting(weighting.weights, views, offers)
        if isinstance(inner, Nonlinear):
            raise ValueError("Nonlinear cannot hold another Nonlinear; raise its degree instead.")
        return Nonlinear(weighting.degree, inner) if weighting.degree > 1 else inner
    return weighting
