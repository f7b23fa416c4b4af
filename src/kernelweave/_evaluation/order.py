"""Rows in an order of time. Each has a *step*: the rank of its time, which equal times share."""

from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import check_length, check_number, listing
from kernelweave._data.converters import learn_converter
from kernelweave._data.converters.base import DATE, NUMBER, Notation
from kernelweave._data.converters.column import Column
from kernelweave._data.records import convert
from kernelweave._evaluation.splits import Split

_STRETCHES = 10
_SHUFFLED_STRETCHES = 20


def read_order(order: Any, n_rows: int) -> Array:
    """The step of each row, from its date or number."""
    if np.ndim(order) != 1:
        raise ValueError(
            f"order must have a date or a number for each row, not the shape {np.shape(order)}."
        )
    times = pd.Series(order if isinstance(order, pd.Series) else np.asarray(order), name="order")
    check_length(times, n_rows, "order")
    is_ranked = isinstance(times.dtype, pd.CategoricalDtype) and times.cat.ordered
    if not (is_ranked or times.dtype.kind in "fiuMm"):
        times = _as_times(times.astype(object).infer_objects())
    steps, _ = pd.factorize(times, sort=True)
    if (steps < 0).any():
        raise ValueError(f"order is missing in row {steps.argmin()}; give every row its time.")
    if not steps.any():
        raise ValueError("order gives every row the same time, so none is later than another.")
    return steps


def _as_times(cells: pd.Series) -> pd.Series:
    converter = learn_converter(Column(cells), Notation())
    if converter.kind not in (DATE, NUMBER):
        raise ValueError(f"order must hold dates or numbers, not {listing(cells.iloc[:3])}.")
    return convert(cells, converter)


def stretches(steps: Array, count: int = _STRETCHES) -> Array:
    """Each row's stretch of time, of `count` that have about as many rows. Ties stay together."""
    _, places, sizes = np.unique(steps, return_inverse=True, return_counts=True)
    ends = np.cumsum(sizes)
    count = min(count, len(sizes))
    starts = [0]
    for n_left in range(count, 1, -1):
        taken = ends[starts[-1]] - sizes[starts[-1]]
        nearest = np.abs(ends - taken - (len(steps) - taken) / n_left).argmin() + 1
        starts.append(int(np.clip(nearest, starts[-1] + 1, len(sizes) - n_left + 1)))
    return np.searchsorted(starts, places, side="right") - 1


def forward_splits(steps: Array, groups: Array | None, folds: int) -> list[Split]:
    """Each of `folds` periods is tested with a model of all that came before it."""
    check_number("folds", folds, at_least=1, whole=True)
    if folds > steps.max():
        raise ValueError(
            f"Testing on {folds} later periods needs {folds + 1} different times, and order has "
            f"{steps.max() + 1}."
        )
    periods = stretches(steps, folds + 1)
    return [_split(periods < k, periods == k, groups) for k in range(1, folds + 1)]


def split_at(steps: Array, groups: Array | None, n_training: int) -> Split:
    """The split between two times that trains on the nearest to so many rows."""
    ends = np.cumsum(np.bincount(steps))[:-1]
    is_early = steps <= np.abs(ends - n_training).argmin()
    return _split(is_early, ~is_early, groups)


def _split(is_earlier: Array, is_tested: Array, groups: Array | None) -> Split:
    """A group that is tested does not train."""
    if groups is not None:
        is_earlier = is_earlier & ~np.isin(groups, groups[is_tested])
    if not is_earlier.any():
        raise ValueError(
            "Every group of the earlier rows comes back in a later period, so none is left to "
            "train on. Omit groups to predict the future of known groups, or order for new ones."
        )
    return np.flatnonzero(is_earlier), np.flatnonzero(is_tested)


def check_forward(splits: list[Split], steps: Array) -> None:
    for number, (train, test) in enumerate(splits, 1):
        if steps[train].max(initial=-1) >= steps[test].min(initial=len(steps)):
            raise ValueError(
                f"Split {number} trains on rows that are no earlier than some that it tests. Mend "
                "the splits, or omit the order."
            )


def permuted_in_stretches(steps: Array, random: np.random.Generator) -> Array:
    """For each row, the row whose label it takes when whole stretches of time change places."""
    in_time = np.lexsort((random.random(len(steps)), steps))
    parts = np.array_split(np.roll(in_time, random.integers(len(steps))), _SHUFFLED_STRETCHES)
    rows = np.empty_like(in_time)
    rows[in_time] = np.concatenate([parts[k] for k in random.permutation(len(parts))])
    return rows
