"""Which rows train and which are tested, in each split."""

import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from kernelweave._arrays import Array
from kernelweave._checks import check_number

Split = tuple[Array, Array]


def cross_validation(
    strata: Array, groups: Array | None, folds: int, repeats: int, seed: int
) -> list[Split]:
    """Folds that keep the classes' shares and keep groups whole."""
    check_number("folds", folds, at_least=2, whole=True)
    units = len(strata) if groups is None else len(np.unique(groups))
    if folds > units:
        kind = "samples" if groups is None else "groups"
        raise ValueError(f"{folds} folds need as many {kind}, and there are {units}. Use fewer.")
    stratified = strata.any() and np.bincount(strata).max() >= folds
    kinds = [(KFold, StratifiedKFold), (GroupKFold, StratifiedGroupKFold)][groups is not None]
    splitters = [
        kinds[int(stratified)](folds, shuffle=True, random_state=(seed + repeat) % 2**32)
        for repeat in range(repeats)
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # said once, by the caller
        splits = [split for cv in splitters for split in cv.split(strata, strata, groups)]
    return [split for split in splits if len(split[1])]


def random_splits(
    strata: Array, groups: Array | None, size: float, repeats: int, seed: int
) -> list[Split]:
    """`size` rows, or that share of them, for training, and the rest for testing."""
    check_number("train_size", size, above=0)
    n_rows, least = len(strata), max(strata.max() + 1, 2)
    count = round(size * n_rows if size < 1 else size)
    if not least <= count < n_rows:
        raise ValueError(
            f"train_size={size:g} means {count} of the {n_rows} samples, but must mean from "
            f"{least} to {n_rows - 1}. Give a share below 1, or a number of samples."
        )
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes, kinds = np.bincount(units), np.zeros(units.max() + 1, int)
    kinds[units] = strata
    generator, splits = np.random.default_rng(seed), []
    for _ in range(repeats):
        # Each class is spread evenly along one queue, with one of its members at the very front.
        places = np.empty(len(sizes))
        for kind in np.unique(kinds):
            members = generator.permutation(np.flatnonzero(kinds == kind))
            places[members] = np.r_[0, np.arange(1, len(members)) + 0.5] / len(members)
        queue = np.lexsort((generator.random(len(sizes)), places))
        taken = min(np.cumsum(sizes[queue]).searchsorted(count) + 1, len(queue) - 1)
        in_training = np.isin(units, queue[:taken])
        splits.append((np.flatnonzero(in_training), np.flatnonzero(~in_training)))
    return splits


def checked(splits: Any, n_rows: int, groups: Array | None) -> list[Split]:
    rows = np.arange(n_rows)
    pairs = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits]
    if not pairs:
        raise ValueError("splits is empty; give at least one pair of training and test rows.")
    for number, (train, test) in enumerate(pairs, 1):
        if np.isin(test, train).any():
            raise ValueError(f"Split {number} tests on rows that it trains on.")
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise ValueError(
                f"Split {number} has a group on both sides. Mend the splits, or omit the groups."
            )
    return pairs
