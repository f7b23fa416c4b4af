"""Which methods run on which route. The others are refused here, before any work."""

from math import inf
from typing import Any

from kernelweave._data.frames import is_lazy
from kernelweave._fit.plan import Plan

EXACT, LOW_RANK, CLUSTER, BATCHES = "exact", "low rank", "cluster", "batches"

# For each family: the rows up to which rank="auto" is exact, and its routes beside those two.
# Most rows of a regression are support rows, which makes its exact fit costly sooner.
_FAMILIES: dict[str, tuple[float, tuple[str, ...]]] = {
    "margin": (75_000, (CLUSTER, BATCHES)),
    "regression": (20_000, (CLUSTER, BATCHES)),
    "one-class": (20_000, (CLUSTER,)),
    "coupled": (30_000, (CLUSTER,)),
    "survival": (5000, ()),
    "fusion": (inf, ()),
    "emkl": (inf, ()),  # it chooses its own landmarks, by the memory that they take
    "clustering": (inf, ()),  # and so does this
}


def route_for(plan: Plan, X: Any, batches: bool) -> str | None:
    """The route if the input decides it, or None if the number of rows will."""
    routes = _FAMILIES[plan.method.family][1]
    if is_lazy(X) and (batches or CLUSTER not in routes):
        refuse_lazy("partial_fit" if batches else plan.name)
    if is_lazy(X) and (plan.rank is None or plan.precomputed):
        raise ValueError(
            "Dask input gets a low-rank fit on features, so rank=None and precomputed kernels do "
            "not apply. Set rank to a number or 'auto'; or pass X.compute(), if it fits in memory."
        )
    if batches and (plan.rank is None or getattr(plan.method, "per_class_weights", False)):
        raise ValueError(
            "partial_fit learns one low-rank model for all tasks, so it needs a number or "
            "'auto' as rank, and per_class_weights=False."
        )
    if plan.precomputed and plan.transforms:
        raise ValueError("transforms apply to features, and precomputed kernels have none.")
    return BATCHES if batches else CLUSTER if is_lazy(X) else None


def route_by_size(plan: Plan, n_rows: int) -> str:
    if plan.rank != "auto":
        return EXACT if plan.rank is None else LOW_RANK
    return EXACT if plan.precomputed or n_rows <= _FAMILIES[plan.method.family][0] else LOW_RANK


def refuse_lazy(reader: str) -> None:
    raise ValueError(
        f"{reader} takes no Dask input here, as it would load every row. If the rows fit in "
        "memory, pass X.compute(). The fit of MKMED, MVMED, SVM-2K and the MKL estimators "
        "for classes, numbers and novelty runs on a cluster."
    )
