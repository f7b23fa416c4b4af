"""A view whose columns are not all numbers, and converting a frame's columns for one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import joblib
import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index
from kernelweave._checks import listing
from kernelweave._data.converters.base import (
    DATE,
    IMAGE,
    NUMBER,
    OBJECT,
    VECTOR,
    Converter,
    Unreadable,
)
from kernelweave._data.converters.column import Cells, Column, as_series, cells_of
from kernelweave._data.raw_table import RawTable

_LONGEST_SHOWN = 60
_REMEDIES = {
    "missing": "Correct it, or write NaN for a gap; if these are categories, give the column the "
    "type 'category'",
    "decimal": "Convert the column to numbers, or give it the type 'category'",
    "date_order": "Convert the column with pandas.to_datetime and its format",
}


@dataclass
class Records:
    """A view's columns: floats, strings, dates or arrays by their `kinds`, with NaN for gaps."""

    columns: list[Cells]
    kinds: list[str]
    labels: list[Hashable]

    @classmethod
    def of(cls, table: RawTable, converters: Sequence[Converter]) -> Self:
        if not table.shape[0]:
            raise ValueError("X has no rows.")
        pairs = zip(table.columns(), converters, strict=True)
        columns = [read(column, converter, table.index) for column, converter in pairs]
        return cls(columns, [converter.kind for converter in converters], table.names)

    @classmethod
    def of_values(cls, frame: pd.DataFrame, kinds: list[str]) -> Self:
        """From a frame whose cells are values already."""
        return cls([cells_of(column) for _, column in frame.items()], kinds, frame.columns.tolist())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "frame"}

    @cached_property
    def frame(self) -> pd.DataFrame:
        by_position = dict(enumerate(map(as_series, self.columns)))
        return pd.DataFrame(by_position).set_axis(pd.Index(self.labels), axis=1)

    def series(self, position: int) -> pd.Series:
        return as_series(self.columns[position], self.labels[position])

    def block(self, positions: Sequence[int]) -> Array:
        """Some columns of one kind, as (n_rows, n_columns)."""
        columns = [self.columns[position] for position in positions]
        return np.concatenate(columns or [np.zeros(0)]).reshape(len(columns), self.shape[0]).T

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    @property
    def nbytes(self) -> int:
        columns = map(as_series, self.columns)
        return sum(column.memory_usage(index=False, deep=True) for column in columns)

    @property
    def present(self) -> Array:
        present = np.zeros(self.shape[0], bool)
        for column in self.columns:
            present |= pd.notna(column)
            if present.all():
                break
        return present

    def __getitem__(self, rows: Index) -> Self:
        return type(self)([column[rows] for column in self.columns], self.kinds, self.labels)

    def as_numbers(self) -> Array:
        """A number for each cell, which is equal for equal cells."""
        return np.column_stack(list(map(_hashed, map(as_series, self.columns), self.kinds)))


def convert(series: pd.Series, converter: Converter) -> pd.Series:
    """As `read`, for a series."""
    return as_series(read(Column(series), converter, series.index))


def read(column: Column, converter: Converter, index: pd.Index | range) -> Cells:
    """A column as values. A refusal names it and the row, and says what to do in Python."""
    try:
        return converter.read(column)
    except Unreadable as error:
        row = error.rows[0]
        cell = " ".join(repr(column.series.iloc[[row]].tolist()[0]).split())[:_LONGEST_SHOWN]
        remedy = _REMEDIES[error.setting] if error.setting else error.remedy
        raise ValueError(
            f"Cannot read column {column.name!r}: row {listing([index[row]])} holds {cell}, "
            f"{error.fault}. {remedy}, or leave the column out."
        ) from None


def _hashed(column: pd.Series, kind: str) -> Array:
    if kind == NUMBER:
        return column.to_numpy()
    if kind == VECTOR:
        column = column.map(lambda vector: vector.tobytes().hex(), na_action="ignore")
    elif kind == IMAGE:
        column = column.map(lambda picture: picture.digest, na_action="ignore")
    elif kind == OBJECT:
        column = column.map(joblib.hash)
    cells = column.to_numpy("datetime64[us]" if kind == DATE else object)
    return pd.util.hash_array(cells) / 2.0**64
