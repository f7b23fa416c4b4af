"""Samples and folds of the training rows. They follow the rows' content, not their order."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.goals import Goal

_LEAST_PER_CLASS = 20


def distinct_rows(view_keys: Array, goal: Goal) -> tuple[Array, Array]:
    """One row for each set of repeats, and the sets' total weights.

    A repeat that stayed in would vouch for the row held out. Merging them also makes repeating a
    row the same as weighting it.
    """
    n_rows = len(goal.weights)
    if len(np.unique(view_keys.sum(axis=0))) == n_rows:
        return np.arange(n_rows), goal.weights
    columns = [*view_keys, *goal.values.reshape(n_rows, -1).T]
    table = np.column_stack(columns if goal.groups is None else [*columns, goal.groups])
    _, firsts, sets = np.unique(table, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.bincount(sets.ravel(), goal.weights)[order]


def stratified_sample(keys: Array, strata: Array, size: int) -> tuple[Array, Array]:
    """About `size` rows, and factors on their weights that undo the favour shown to rare strata."""
    counts = np.bincount(strata)
    least = np.minimum(counts, min(_LEAST_PER_CLASS, max(size // len(counts), 2)))
    quotas = np.maximum(counts * size // len(keys), least)
    members = np.split(np.lexsort((keys, strata)), np.cumsum(counts)[:-1])
    chosen = [
        own[(2 * np.arange(quota) + 1) * len(own) // (2 * quota)]
        for own, quota in zip(members, quotas, strict=True)
        if quota
    ]
    rows = np.sort(np.concatenate(chosen))
    factors = (counts / np.maximum(quotas, 1))[strata[rows]]
    return rows, factors / factors.mean()


def by_content(strata: Array, keys: Array) -> Array:
    """The strata numbered in the order of their rows' keys, and not of the classes' names."""
    return np.bincount(strata, keys).argsort().argsort()[strata]


def fold_numbers(keys: Array, goal: Goal, n_folds: int, ranks: Array | None = None) -> Array:
    """Each row's fold. A group stays whole, as do repeats, and strata are dealt out in turn,
    in the order of `ranks` or else of the keys.
    """
    units = np.unique(keys if goal.groups is None else goal.groups, return_inverse=True)[1]
    sizes = np.bincount(units)
    # Ranks that differ by rounding alone are ties, which the keys break.
    ranks = keys if ranks is None else np.round(ranks / (np.abs(ranks).max() or 1) * 1e9)
    turns = by_content(goal.strata(), ranks)
    order = np.lexsort(
        (np.bincount(units, keys), np.bincount(units, ranks), np.bincount(units, turns) / sizes)
    )
    folds = np.empty(len(sizes), int)
    folds[order] = np.arange(len(sizes)) % n_folds
    return folds[units]
