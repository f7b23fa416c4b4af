"""How the clusters relate to each view: to its neighbourhoods, and to which rows lack it."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._kernels.neighbours import nearest, neighbour_count

_NEARLY_ALL = 0.9  # of a cluster's rows
_CHANCE = 1e-6  # the probability below which that is no accident


def view_agreement(distances: Array, present: Array, labels: Array) -> float:
    """Cohen's kappa for a row's cluster and that of its nearest neighbours in one view."""
    labels = labels[present]
    if len(np.unique(labels)) < 2:
        return 0.0
    near = nearest(distances[present][:, present], neighbour_count(len(labels)))
    sizes = np.bincount(labels) / len(labels)
    found = (near / near.sum(axis=1, keepdims=True)) @ np.eye(len(sizes))[labels]
    chance = found.mean(axis=0) @ sizes
    observed = found[np.arange(len(labels)), labels].mean()
    return float((observed - chance) / (1 - chance))


def warn_of_missing_views(names: Sequence[str], present: Array, labels: Array) -> None:
    """Warn if rows may have gathered only because they lack a view, and so look like a subtype."""
    n_parts, parts = connected_components(present @ present.T)
    if n_parts > 1:
        warn(
            f"Views {names[0]!r} and {names[parts.argmax()]!r} share no rows, directly or through "
            "other views, so their rows cannot be compared. Cluster each group of rows by itself."
        )
        return
    sizes = np.bincount(labels)
    for name, has in zip(names, present, strict=True):
        lacking = np.bincount(labels[~has], minlength=len(sizes))
        by_chance = bdtrc(lacking - 1, sizes, 1 - has.mean())  # of that many or more
        suspect = (lacking >= _NEARLY_ALL * sizes) & (by_chance < _CHANCE)
        if suspect.any():
            warn(
                f"Nearly all the rows of cluster {suspect.argmax()} lack view {name!r}, so it may "
                "reflect what was measured and not a subtype. Compare with a fit on the rows that "
                "have the view, or without the view."
            )
            return
