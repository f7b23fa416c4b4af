"""Which rows train and which are tested, in each split."""

import warnings
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.sampling import assign_folds

# The positions of the training rows, and those of the test rows.
Split: TypeAlias = tuple[Array, Array]
# scikit-learn places groups one at a time. So many are small, and can simply be dealt out.
_MANY_GROUPS = 1000


def cross_validation(
    strata: Array, groups: Array | None, *, folds: int, repeats: int, seed: int
) -> list[Split]:
    """Folds that keep the strata's shares and keep groups whole."""
    check_number("folds", folds, at_least=2, whole=True)
    n_units = len(strata) if groups is None else len(np.unique(groups))
    if folds > n_units:
        units = "samples" if groups is None else "groups"
        raise ValueError(f"{folds} folds need as many {units}, and there are {n_units}. Use fewer.")
    if groups is not None and n_units > _MANY_GROUPS:
        return _dealt_out(strata, groups, folds, repeats, seed)
    can_stratify = strata.any() and np.bincount(strata).max() >= folds and n_units > folds
    if groups is None:
        splitter = StratifiedKFold if can_stratify else KFold
    else:
        splitter = StratifiedGroupKFold if can_stratify else GroupKFold

    splits: list[Split] = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # said once, by the caller
        for repeat in range(repeats):
            cv = splitter(folds, shuffle=True, random_state=(seed + repeat) % 2**32)
            splits += cv.split(X=strata, y=strata, groups=groups)
    return [(train, test) for train, test in splits if len(test)]


def _dealt_out(strata: Array, groups: Array, folds: int, repeats: int, seed: int) -> list[Split]:
    random = np.random.default_rng(seed)
    splits = []
    for _ in range(repeats):
        dealt = assign_folds(random.permutation(len(groups)), strata, groups, folds)
        splits += [(np.flatnonzero(dealt != k), np.flatnonzero(dealt == k)) for k in range(folds)]
    return splits


def random_splits(
    strata: Array, groups: Array | None, *, size: float, repeats: int, seed: int
) -> list[Split]:
    """Splits that train on `size` rows, or on that share of them, and test on the rest."""
    n_rows = len(strata)
    n_training = count_training_rows(strata, size)
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    unit_sizes = np.bincount(units)
    unit_strata = np.zeros(len(unit_sizes), int)
    unit_strata[units] = strata

    random = np.random.default_rng(seed)
    splits = []
    for _ in range(repeats):
        queue = _stratified_queue(unit_strata, random)
        n_needed = np.cumsum(unit_sizes[queue]).searchsorted(n_training) + 1
        n_taken = min(n_needed, len(queue) - 1)  # something must be left to test on
        in_training = np.isin(units, queue[:n_taken])
        splits.append((np.flatnonzero(in_training), np.flatnonzero(~in_training)))
    return splits


def count_training_rows(strata: Array, size: float) -> int:
    """The number of rows that `train_size` means."""
    check_number("train_size", size, above=0)
    n_rows = len(strata)
    n_training = round(size * n_rows if size < 1 else size)
    fewest = max(strata.max() + 1, 2)
    if not fewest <= n_training < n_rows:
        raise ValueError(
            f"train_size={size:g} means {n_training} of the {n_rows} samples, but must mean from "
            f"{fewest} to {n_rows - 1}. Give a share below 1, or a number of samples."
        )
    return n_training


def _stratified_queue(strata: Array, random: np.random.Generator) -> Array:
    """A random order in which each stratum is spread evenly, with one member at the very front."""
    places = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = random.permutation(np.flatnonzero(strata == stratum))
        places[members] = (np.arange(len(members)) + 0.5) / len(members)
        places[members[0]] = 0
    tie_breaks = random.random(len(strata))
    return np.lexsort((tie_breaks, places))


def checked(splits: Any, n_rows: int, groups: Array | None) -> list[Split]:
    """The user's splits as positions, if no row and no group is on both sides of one."""
    rows = np.arange(n_rows)
    pairs = [(rows[list(train)], rows[list(test)]) for train, test in splits]
    if not pairs:
        raise ValueError("splits is empty; give at least one pair of training and test rows.")
    for number, (train, test) in enumerate(pairs, 1):
        if not (len(train) and len(test)):
            raise ValueError(f"Split {number} needs rows both to train on and to test.")
        if np.isin(test, train).any():
            raise ValueError(f"Split {number} tests on rows that it trains on.")
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise ValueError(
                f"Split {number} has a group on both sides. Mend the splits, or omit the groups."
            )
    return pairs
