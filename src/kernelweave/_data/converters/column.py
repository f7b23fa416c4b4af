"""A column as converters see it, whichever library or file it came from."""

import datetime
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_object_dtype

from kernelweave._arrays import Array

# A cell is a number only if its source stores it as one. A gap is "".
Cell: TypeAlias = str | int | float

_SPELLED_AS_TEXT = (
    str | bool | np.bool_ | datetime.date | datetime.time | pd.Period | pd.Interval
) | (UUID | PathLike | Enum)


class Column:
    """A series, with each of its distinct cells spelled once as a file would spell it.

    `typed` says that its source has types, so that strings of digits are strings on purpose.
    `separator` is that of the text file that it came from.
    """

    def __init__(self, series: pd.Series, typed: bool = True, separator: str | None = None) -> None:
        self.series = series
        self.typed = typed
        self.separator = separator

    def __len__(self) -> int:
        return len(self.series)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.series.dtype, pd.CategoricalDtype)

    @cached_property
    def objects(self) -> Array:
        """The rows that hold something which no file could spell, such as a list or an image."""
        dtype = self.series.dtype
        may_hold_any = (
            is_object_dtype(dtype) or dtype.kind == "c" or isinstance(dtype, pd.ArrowDtype)
        )
        if not may_hold_any or infer_dtype(self.series) == "string":
            return np.arange(0)
        return np.flatnonzero([_spelled(value) is None for value in self.series.tolist()])

    @cached_property
    def _factorized(self) -> tuple[Array, list[Cell]]:
        is_uniform = self.series.dtype != object or infer_dtype(self.series) == "string"
        if is_uniform and not len(self.objects):
            rows, values = pd.factorize(self.series, use_na_sentinel=False)
        else:  # to pandas, True and 1 would be one value
            rows = np.arange(len(self))
            values = self.series
        places: dict[Cell, int] = {}
        cells = map(_spelled_or_named, values.tolist())
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], int)
        return codes[rows], list(places)

    @property
    def cells(self) -> list[Cell]:
        """The distinct cells, in the order in which they first occur."""
        return self._factorized[1]

    @cached_property
    def counts(self) -> dict[Cell, int]:
        return dict(zip(self.cells, np.bincount(self._factorized[0]).tolist(), strict=True))

    def cell(self, row: int) -> Cell:
        return self.cells[self._factorized[0][row]]

    def spread(self, values: Array) -> Array:
        """A value for each row, from one for each of the distinct cells."""
        return values[self._factorized[0]]

    def rows_with(self, cells: Iterable[Cell]) -> Array:
        wanted = set(cells)
        return np.flatnonzero(self.spread(np.array([cell in wanted for cell in self.cells])))

    def filled(self, is_gap: Callable[[Cell], bool]) -> dict[Cell, int]:
        """The cells that are no gaps, with their counts."""
        return {cell: count for cell, count in self.counts.items() if not is_gap(cell)}


def share(counts: Mapping[Cell, int] | Mapping[str, int], test: Callable[[str], object]) -> float:
    """The share of the rows whose cell is text that passes the test."""
    passed = sum(count for cell, count in counts.items() if isinstance(cell, str) and test(cell))
    return passed / max(sum(counts.values()), 1)


def _spelled(value: object) -> Cell | None:
    """A value as a cell, or None if no file could spell it."""
    if isinstance(value, str):
        text = value.strip().replace("\r\n", "\n")
        return unicodedata.normalize("NFC", text)
    if pd.isna(value) is True:
        return ""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value))
    if isinstance(value, _SPELLED_AS_TEXT):
        return str(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Real | Decimal):
        number = float(value)
        # A gap turns a column of whole numbers into floats, which must stay the same cells.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return None


def _spelled_or_named(value: object) -> Cell:
    cell = _spelled(value)
    return str(value) if cell is None else cell
