"""A view whose columns are not all numbers, and converting a frame's columns for one."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from kernelweave._data.converters.column import Column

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

    frame: pd.DataFrame
    kinds: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, converters: Sequence[Converter]) -> Self:
        if not len(frame):
            raise ValueError("X has no rows.")
        columns = [column for _, column in frame.items()]
        values = dict(enumerate(map(convert, columns, converters)))
        converted = pd.DataFrame(values).set_axis(frame.columns, axis=1)
        return cls(converted, [converter.kind for converter in converters])

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    @property
    def nbytes(self) -> int:
        return int(self.frame.memory_usage(deep=True).sum())

    @property
    def present(self) -> Array:
        return self.frame.notna().any(axis=1).to_numpy()

    def __getitem__(self, rows: Index) -> Self:
        return type(self)(self.frame.iloc[rows], self.kinds)

    def as_numbers(self) -> Array:
        """A number for each cell, which is equal for equal cells."""
        columns = [column for _, column in self.frame.items()]
        return np.column_stack(list(map(_hashed, columns, self.kinds)))


def convert(series: pd.Series, converter: Converter) -> pd.Series:
    """A frame's column as values. A refusal names it, and says what to do in Python."""
    try:
        return converter.convert(Column(series))
    except Unreadable as error:
        row = error.rows[0]
        cell = " ".join(repr(series.iloc[[row]].tolist()[0]).split())[:_LONGEST_SHOWN]
        remedy = _REMEDIES[error.setting] if error.setting else error.remedy
        raise ValueError(
            f"Cannot read column {series.name!r}: row {listing([series.index[row]])} holds {cell}, "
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
