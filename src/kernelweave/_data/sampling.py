"""Samples and folds of rows in memory. `ranks` are those of `row_ranks`."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.identity import row_ranks
from kernelweave._data.sample import Sample

# Fewer groups than this are no sample of groups: what differs between them shows nothing.
FEWEST_COMPARABLE_GROUPS = 5


def least_per_stratum(size: int, n_strata: int) -> int:
    """The fewest rows of each stratum in a sample. A quarter of it is shared equally."""
    return max(min(size // n_strata, 20), size // (4 * n_strata), 2)


def evenly_spaced(ordered: Array, count: int) -> Array:
    """At most `count` entries, at equal steps: a systematic sample."""
    if len(ordered) <= count:
        return ordered
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // (2 * count)]


def representative_rows(sample: Sample, size: int, seed: int) -> Array:
    """At most `size` rows that cover the data evenly."""
    if len(sample) <= size:
        return np.arange(len(sample))
    return np.sort(evenly_spaced(np.argsort(row_ranks(sample, seed), kind="stable"), size))


def rows_for_every_view(sample: Sample, size: int, seed: int) -> Array:
    """Rows that cover the data evenly, with some more of any view that few rows have."""
    chosen = representative_rows(sample, size, seed)
    for present in sample.present:
        if present[chosen].sum() < size // 10 and present.any():
            rows = np.flatnonzero(present)
            more = representative_rows(sample.take(rows), size // 10, seed)
            chosen = np.union1d(chosen, rows[more])
    return chosen


def rarest_share(strata: Array) -> float:
    """The share of these rows that the smallest stratum has."""
    _, counts = np.unique(strata, return_counts=True)
    return float(counts.min() / len(strata))


def stratified_sample(
    ranks: Array, strata: Array, size: int, priorities: Array | None = None
) -> tuple[Array, Array]:
    """About `size` rows, and factors on their weights that undo the favour shown to rare strata.

    A stratum gives rows at equal steps of their ranks, or else those of the lowest `priorities`.
    """
    counts = np.bincount(strata)
    least = np.minimum(counts, least_per_stratum(size, len(counts)))
    quotas = np.maximum(counts * size // len(ranks), least)
    spare = quotas - least  # the commoner strata make room
    quotas -= spare * np.clip(quotas.sum() - size, 0, spare.sum()) // max(spare.sum(), 1)
    order = np.lexsort((ranks, strata) if priorities is None else (ranks, priorities, strata))
    members = np.split(order, np.cumsum(counts)[:-1])
    if priorities is not None:
        members = [own[:quota] for own, quota in zip(members, quotas, strict=True)]
    rows = np.sort(np.concatenate(list(map(evenly_spaced, members, quotas))))
    factors = (counts / np.maximum(quotas, 1))[strata[rows]]
    return rows, factors / factors.mean()


def strata_by_content(strata: Array, ranks: Array) -> Array:
    """The strata numbered in the order of their rows, and not of the classes' names."""
    return np.bincount(strata, np.sqrt(ranks - ranks.min() + 1)).argsort().argsort()[strata]


def assign_folds(
    ranks: Array, strata: Array, groups: Array | None, n_folds: int, order: Array | None = None
) -> Array:
    """Each row's fold.

    Groups and repeated rows stay whole, and each stratum's rows are dealt out in turn: by `order`
    if it is given, and otherwise by rank.
    """
    _, units = np.unique(ranks if groups is None else groups, return_inverse=True)
    sizes = np.bincount(units)
    if order is None:
        order = ranks
    else:
        largest = np.abs(order).max() or 1
        order = np.round(order / largest * 1e9)  # what differs by rounding alone is a tie
    mean_stratum = np.bincount(units, strata_by_content(strata, order)) / sizes
    queue = np.lexsort((np.bincount(units, ranks), np.bincount(units, order), mean_stratum))
    folds = np.empty(len(sizes), int)
    folds[queue] = np.arange(len(sizes)) % n_folds
    return folds[units]


def permuted_rows(values: Array, groups: Array | None, random: np.random.Generator) -> Array:
    """For each row, the row whose label it takes in a permutation that keeps the groups' structure.

    Groups that each have one label exchange them. Any other group takes the labels of a group of
    its own size, which may be itself, in a random order. Among a few groups it always takes its
    own, so that whatever ties the labels to the groups stays as it is.
    """
    if groups is None:
        return random.permutation(len(values))
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    differs = (values[order] != values[order[starts]][codes]).reshape(len(order), -1).any(axis=1)
    is_mixed = np.bincount(codes, differs) > 0
    mixed_kinds = sizes if len(sizes) >= FEWEST_COMPARABLE_GROUPS else 1 + np.arange(len(sizes))
    kinds = np.where(is_mixed, mixed_kinds, 0)  # groups of one kind exchange their labels
    donors = np.empty_like(sizes)
    donors[np.argsort(kinds, kind="stable")] = np.lexsort((random.random(len(sizes)), kinds))
    places = (np.arange(len(order)) - starts[codes]) % sizes[donors[codes]]
    shuffled = np.lexsort((random.random(len(groups)), groups))
    rows = np.empty_like(order)
    rows[order] = shuffled[starts[donors[codes]] + places]
    return rows
