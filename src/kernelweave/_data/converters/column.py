"""A column as converters see it, whichever library or file it came from."""

import datetime
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any, Self, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype

from kernelweave._arrays import Array

# A cell is a number only if its source stores it as one. A gap is "".
Cell: TypeAlias = str | int | float
Cells: TypeAlias = Array | ExtensionArray  # a column's values, as pandas stores them

_FEW = 32  # values, which Python goes through sooner than pandas starts to

_SPELLED_AS_TEXT = (
    str | bool | np.bool_ | datetime.date | datetime.time | pd.Period | pd.Interval
) | (UUID | PathLike | Enum)


class Column:
    """A column's values, with each of its distinct cells spelled once as a file would spell it.

    `typed` says that its source has types, so that strings of digits are strings on purpose.
    `separator` is that of the text file that it came from.
    """

    def __init__(
        self, source: pd.Series | Cells, typed: bool = True, separator: str | None = None
    ) -> None:
        self.name: Hashable = None
        if isinstance(source, pd.Series):
            self.series = source
            self.name = source.name
            source = cells_of(source)
        self.values = source
        self.dtype = source.dtype
        self.typed = typed
        self.separator = separator

    @classmethod
    def named(cls, values: Cells, name: Hashable) -> Self:
        column = cls(values)
        column.name = name
        return column

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def series(self) -> pd.Series:
        return as_series(self.values, self.name)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.dtype, pd.CategoricalDtype)

    @cached_property
    def objects(self) -> Array:
        """The rows that hold something which no file could spell, such as a list or an image."""
        if isinstance(self.dtype, np.dtype):
            may_hold_any = self.dtype.kind in "Oc"
        else:
            may_hold_any = isinstance(self.dtype, pd.ArrowDtype) or self.dtype.kind == "c"
            may_hold_any |= isinstance(self.dtype, pd.SparseDtype) and self.dtype.kind == "O"
        if not may_hold_any or infer_dtype(self.values) == "string":
            return np.arange(0)
        return np.flatnonzero([_spelled(value) is None for value in listed(self.values)])

    def _distinct(self) -> tuple[Array | None, list[object]]:
        """Each row's place among some values. If that is None, they are the rows' own."""
        if len(self.values) <= _FEW or len(self.objects):
            return None, listed(self.values)
        if self.dtype == object and infer_dtype(self.values) != "string":
            return None, listed(self.values)  # to pandas, True and 1 would be one value
        rows, values = pd.factorize(self.values, use_na_sentinel=False)
        return rows, listed(values)

    @cached_property
    def _factorized(self) -> tuple[Array, list[Cell]]:
        rows, values = self._distinct()
        places: dict[Cell, int] = {}
        cells = map(_spelled_or_named, values)
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], int)
        return codes if rows is None else codes[rows], list(places)

    def strings(self, read: Callable[[str], str | None]) -> Array | None:
        """What `read` makes of each cell's text, with NaN for nothing. None if it has `objects`."""
        rows, values = self._distinct()
        cells = list(map(_spelled, values))
        if None in cells:
            if len(self.objects):
                return None
            cells = list(map(_spelled_or_named, values))
        strings = np.array([read(str(cell)) or np.nan for cell in cells], object)
        return strings if rows is None else strings[rows]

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


def cells_of(series: pd.Series) -> Cells:
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if is_plain else series.array


def as_series(values: Cells, name: Hashable = None) -> pd.Series:
    """The values in a series of their own type, where pandas would take objects for strings."""
    return pd.Series(values, name=name, dtype=values.dtype, copy=False)


def listed(values: Cells) -> list[Any]:
    """As `tolist`, which is slow to start on Arrow's strings and on categories."""
    if isinstance(values, np.ndarray):
        return values.tolist()
    dtype = values.dtype
    if isinstance(dtype, pd.StringDtype) and dtype.storage != "python":
        return values.__arrow_array__().to_pylist()
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories.array
        if len(categories) <= _FEW:
            levels = [*listed(categories), None]  # the code of a gap is -1
            return [levels[code] for code in values.codes.tolist()]
    return values.tolist()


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
