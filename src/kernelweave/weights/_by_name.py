"""Weights that are given by the kernels' names, carried over to the kernels of this fit.

A new category or a new release can change which kernels a view is offered, and even which views a
frame is divided into. So each view keeps its weight, whatever kernels it now has:

- A kernel that is named has its weight, and a new one has none.
- The weight of kernels that are gone passes to their view's new kernels, or else to its others.
- A new view gets the mean weight of the named views, and a view that is gone loses its own.

A name that no fit could have given is a mistake, and is refused.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._kernels.dictionary import is_automatic_name
from kernelweave.weights._base import Problem

# The views that a kernel compares: one, or several if it is a product.
Views: TypeAlias = frozenset[str]


def weights_by_name(
    given: Mapping[str, float], problem: Problem, views: list[str], other_views: Collection[str]
) -> Array:
    """The weight of each of the problem's kernels. They have the same sum as those given.

    If the views were found from the columns' types, `other_views` has the names that they could
    have had. Otherwise it is empty, and no view can come or go.
    """
    names = problem.kernel_names
    weights = np.array([given.get(name, 0.0) for name in names], np.float64)
    if set(given) == set(names):
        return weights
    views_of = [frozenset(np.array(views)[shares > 0].tolist()) for shares in problem.view_shares]
    gone = _kernels_gone(given, names, views, other_views)
    named = [own for name, own in zip(names, views_of, strict=True) if name in given]
    named_views = frozenset().union(*named, *gone.values())
    new_views = [view for view in views if view not in named_views]
    if new_views and not other_views:
        raise ValueError(_must_name(given, names, views))

    lost: dict[Views, float] = defaultdict(float)
    for name, own in gone.items():
        lost[own] += given[name]
    is_new = np.array([name not in given for name in names])
    for own, weight in lost.items():
        is_heir = np.array([other == own for other in views_of])
        weights += weight * _inheritance(is_heir, is_new, weights)
    total = float(sum(given.values()))
    for view in new_views:
        is_own = np.array([own == {view} for own in views_of])
        weights[is_own] = total / len(named_views) / is_own.sum()
    if not weights.any():
        raise ValueError(
            f"weights gives all its weight to kernels of views that this data lacks; the views "
            f"are {listing(views, 20)}. Use weights='auto'."
        )

    _warn_of_changes([name for name in gone if given[name] > 0], new_views)
    return weights * (total / weights.sum())


def _kernels_gone(
    given: Collection[str], names: list[str], views: list[str], other_views: Collection[str]
) -> dict[str, Views]:
    """The views of each given name that is not among this fit's. Misspelt names are refused."""
    kinds = {name.rpartition(":")[2] for name in names}

    def could_have_been(view: str, kind: str) -> bool:
        if view in views:
            return is_automatic_name(kind)
        return view in other_views and (is_automatic_name(kind) or kind in kinds)

    gone = {}
    unknown = []
    for name in given:
        if name in names:
            continue
        factors = [factor.rpartition(":") for factor in str(name).split(" * ")]
        if all(could_have_been(view, kind) for view, _, kind in factors):
            gone[name] = frozenset(view for view, _, _ in factors)
        else:
            unknown.append(name)
    if unknown:
        raise ValueError(f"{_must_name(given, names, views)} No kernel is named {unknown[0]!r}.")
    return gone


def _inheritance(is_heir: Array, is_new: Array, weights: Array) -> Array:
    """Each kernel's share of a lost weight, which is nothing at all if there is no heir.

    New heirs share it equally. Without any, the others share it in proportion to their weights.
    """
    for claims in (is_heir & is_new, np.where(is_heir, weights, 0.0), is_heir):
        if claims.any():
            return claims / claims.sum()
    return np.zeros(len(weights))


def _must_name(given: Collection[str], names: list[str], views: list[str]) -> str:
    return (
        f"weights names {listing(given)}, but must name each view ({listing(views, 20)}), or "
        f"kernels of each view ({listing(names)})."
    )


def _warn_of_changes(gone: list[str], new_views: list[str]) -> None:
    changes = []
    if gone:
        changes.append(f"this data is not offered {listing(gone)}, whose weight went to others")
    if new_views:
        changes.append(f"none is for the view {listing(new_views)}, which got an average weight")
    if changes:
        warn(
            f"The weights were learned on other kernels: {', and '.join(changes)}. To learn them "
            "again, use weights='auto'."
        )
