"""Columns that only tell rows apart: codes, paths, hashes, and numbers that count the rows."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import NUMBER, Converter
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.words import Category, Prose, Unknown, count_words
from kernelweave._data.leaks.names import (
    names_any_id,
    names_sample_id,
    names_subject,
    names_time,
    own_name,
)

_FEWEST_ROWS = 10
_MOSTLY = 0.9
_JUDGED_CELLS = 1000
_FIRST_ROWS = 30
_SIGNIFICANCE = 0.001
_MOST_WORDS = 3
_MOST_COUNTERS = 2  # more columns that each hold 1 to n are ranks
_PATH = re.compile(
    r"(?i)(?:[a-z]:[\\/]|[a-z][a-z\d]+://|[.~]{0,2}[\\/]\w).*"
    r"|(?:[\w .-]+[\\/])*[\w.-]+(?: [\w.-]+){0,2}\.(?-i:[a-z][a-z\d]{1,4}|JPE?G|PNG|TIFF?|CEL)"
    r"|(?:[\w.-]{2,}[\\/]){2,}[\w.-]*"
)
_CODE = re.compile(r"(?=.*\d)(?:[\w .:#@|-]+|(?=.*[^\W\d])(?:[\w ./:#-]+|[\w /:#()+-]+))")
_HASH = re.compile(r"(?=.*\d)[\w+/=-]{16,}")


def find_identifiers(frame: pd.DataFrame, converters: Sequence[Converter]) -> list[int]:
    """The positions of such columns in a training frame."""
    if len(frame) < _FEWEST_ROWS:
        return []
    of_words = [
        k for k, one in enumerate(converters) if isinstance(one, Category | Prose | Unknown)
    ]
    found = [k for k in of_words if _identifies(frame.iloc[:, k])]
    of_numbers = np.flatnonzero([one.kind == NUMBER for one in converters])
    return sorted(found + _find_counters(frame, of_numbers))


def are_codes(cells: Collection[str]) -> bool:
    """Whether distinct strings are made to a pattern, as codes, paths and hashes are.

    Titles have many words, and molecules and names have neither one length nor few patterns.
    """
    judged = list(cells)[:_JUDGED_CELLS]
    if _hold_mostly(judged, _PATH):
        return True
    if np.mean(list(map(count_words, judged))) > _MOST_WORDS:
        return False
    if len(set(map(len, judged))) == 1 and _hold_mostly(judged, _HASH):
        return True
    if not _hold_mostly(judged, _CODE):
        return False
    patterns = {re.sub(r"\d+", "0", cell) for cell in judged}
    return len(patterns) <= max(len(judged) / 3, 1) or len(set(map(len, judged))) == 1


def _hold_mostly(cells: list[str], pattern: re.Pattern[str]) -> bool:
    matches = sum(len(cell) < 1000 and pattern.fullmatch(cell) is not None for cell in cells)
    return matches >= _MOSTLY * len(cells)


def _is_named_as_id(label: object) -> bool:
    name = own_name(label)
    return names_sample_id(name) or names_any_id(name)


def _identifies(series: pd.Series) -> bool:
    column = Column(series)
    if len(column.objects) or len(column.cells) < _FEWEST_ROWS:
        return False
    filled = column.filled(lambda cell: is_missing(cell, among_words=True))
    if len(filled) < max(_FEWEST_ROWS, _MOSTLY * sum(filled.values())):
        return False
    cells = [str(cell) for cell in filled]
    is_short = np.mean(list(map(count_words, cells[:_JUDGED_CELLS]))) < _MOST_WORDS
    return are_codes(cells) or bool(is_short and _is_named_as_id(series.name))


def _find_counters(frame: pd.DataFrame, positions: Array) -> list[int]:
    """Distinct whole numbers count the rows if their name or their order says so, or if they are
    just 1 to n. A measurement repeats itself, or leaves gaps, and lies in no order.
    """
    head = _as_numbers(frame.iloc[:_FIRST_ROWS].iloc[:, positions])
    is_whole = (head == np.round(head)).all(axis=0)
    is_distinct = (np.diff(np.sort(head, axis=0), axis=0) > 0).all(axis=0)
    found = []
    shuffled = []
    for position in positions[is_whole & is_distinct].tolist():
        label = frame.columns[position]
        values = _as_numbers(frame.iloc[:, [position]]).ravel()
        if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
            continue
        if _is_named_as_id(label) or names_subject(own_name(label)):
            found.append(position)
        elif names_time(own_name(label)):
            continue
        elif _counts_in_order(values):
            found.append(position)
        elif values.min() in (0, 1) and np.ptp(values) == len(values) - 1:
            shuffled += [] if "rank" in str(label).casefold() else [position]
    return found + (shuffled if len(shuffled) <= _MOST_COUNTERS else [])


def _counts_in_order(values: Array) -> bool:
    """Some rows may have been taken out, as for a fold."""
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    if steps.min() != 1:
        return False
    # The chance that a measurement of this range would never repeat itself.
    log_chance = np.log1p(-np.arange(len(values)) / (np.ptp(values) + 1)).sum()
    return bool(log_chance < np.log(_SIGNIFICANCE))


def _as_numbers(frame: pd.DataFrame) -> Array:
    """With NaN for whatever is no plain finite number."""
    if not all(dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        frame = frame.astype(str).apply(pd.to_numeric, errors="coerce")
    values = frame.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values)
