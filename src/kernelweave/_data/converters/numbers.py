"""Columns of numbers, which include amounts, flags and durations."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, nan
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.converters.base import NUMBER, Converter, Notation, Unreadable
from kernelweave._data.converters.column import Cell, Column
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.numerals import (
    DAYS,
    MARKS,
    PERCENT,
    find_marks,
    is_fraction,
    is_number,
    is_padded,
    parse_duration,
    parse_number,
    resembles_number,
    split_amount,
)

FEW_VALUES = 12
_FLAGS = {"false": 0.0, "true": 1.0}
_FEWEST_NUMBERS = 10  # fewer different strings of digits are grades
_SHORTEST_POSTCODE = 5
_PACKED_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")  # a number, as in a file
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Number(Converter):
    """Numbers under one `decimal` mark, which is None until a cell has shown it, and in one `unit`.

    A percentage is a fraction, true is 1, and a duration is in days.
    """

    kind = NUMBER
    decimal: str | None = None
    unit: str = ""

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "Number | None":
        if holds_flags(column, notation):
            # A stated code, such as 0, must not turn false into a gap.
            return cls(tuple(text for text in notation.missing if not is_number(text)))
        if _stores_numbers(column):
            return cls(notation.missing, notation.decimal)
        if len(column.objects):
            return None
        filled = column.filled(lambda cell: is_missing(cell, notation.missing))
        number = cls.of(column, notation)
        return number if number._suits(filled, column.typed) else None

    @classmethod
    def of(cls, column: Column, notation: Notation) -> Self:
        """The converter that reads most of a column's cells, if they are to be numbers."""
        units: Counter[str] = Counter()
        for cell, count in column.counts.items():
            amount = split_amount(cell) if isinstance(cell, str) else None
            if amount is not None:
                units[amount.unit] += count
        unit = units.most_common(1)[0][0] if units else ""
        decimal = notation.decimal or find_marks(_texts(column), column.separator).decimal
        return cls(notation.missing, decimal, unit)

    def _suits(self, filled: dict[Cell, int], typed: bool) -> bool:
        """Whether these cells are numbers, with at most some slips, and not codes or words."""
        texts = {cell: count for cell, count in filled.items() if isinstance(cell, str)}
        words = [cell for cell in texts if not resembles_number(cell)]
        most_rows_are_words = 2 * sum(texts[word] for word in words) > sum(filled.values())
        if not filled or (most_rows_are_words and 2 * len(words) >= len(filled)):
            return False
        if len(texts) == len(filled) and _are_codes(list(texts), typed):
            return False
        if len(filled) > FEW_VALUES:
            return len(words) <= max(FEW_VALUES, len(filled) / 10)
        # Among few values, odd ones that recur are grades, as in 1, 2 and 3+.
        odd = [count for cell, count in texts.items() if not self._is_amount(cell)]
        return not odd or (min(odd) == 1 and not most_rows_are_words)

    def _is_amount(self, cell: str) -> bool:
        amount = split_amount(cell)
        return amount is not None and amount.unit == self.unit

    @property
    def notation(self) -> Notation:
        return Notation(self.missing, decimal=self.decimal)

    def with_notation(self, notation: Notation) -> Self:
        return replace(self, missing=notation.missing, decimal=notation.decimal)

    @cached_property
    def codes(self) -> list[float]:
        """The numbers that the user has said to mean "missing", such as -999."""
        marks = [self.decimal or "point", *MARKS]
        readings = ([parse_number(text, mark) for mark in marks] for text in self.missing)
        numbers = ([value for value in values if value is not None] for values in readings)
        return [values[0] for values in numbers if values]

    def is_gap(self, cell: Cell) -> bool:
        return is_missing(cell, self.missing)

    def without_codes(self, values: Array) -> Array:
        if not self.codes:
            return values
        codes = np.array(self.codes, values.dtype if values.dtype.kind == "f" else float)
        return np.where(np.isin(values, codes), nan, values)

    def value(self, cell: Cell) -> float:
        """A cell's number: NaN for a gap, and infinity if this converter cannot read it."""
        if not isinstance(cell, str):
            return cell
        amount = split_amount(cell)
        if amount is None or cell in self.missing:
            return nan if self.is_gap(cell) else inf
        number = self._plain_value(amount.digits) if amount.digits else parse_duration(cell)
        if number is None:
            return inf
        if amount.unit == self.unit:
            return number / 100 if self.unit == PERCENT else number
        if amount.unit == DAYS and not self.unit:  # as a file spells a frame's durations
            return number
        # A currency or a unit may be left off, but 12 beside 12% could be either.
        is_implied = not amount.unit and (self.unit != PERCENT or number in self.codes)
        return number if is_implied else inf

    def _plain_value(self, digits: str) -> float | None:
        if self.decimal is None and ("." in digits or "," in digits):
            return None
        return parse_number(digits, self.decimal or "point")

    def read(self, column: Column) -> Array:
        if column.dtype.kind == "b":
            values = _floats(column)
        elif _stores_numbers(column):
            values = self.without_codes(_floats(column))
        elif self.decimal is None:
            values = self._with_mark_of(column)._parsed(column)
        else:
            values = self._parsed(column)
        if np.isinf(values).any():
            raise Unreadable(np.flatnonzero(np.isinf(values)), self._expected, "missing")
        return values

    @property
    def _expected(self) -> str:
        unit = f" in {self.unit}" if self.unit else ""
        return f"where a finite number{unit} is expected"

    def _with_mark_of(self, column: Column) -> Self:
        marks = find_marks(_texts(column), column.separator)
        if marks.doubtful is not None:
            fault = "whose mark could separate decimals, thousands or the items of a list"
            raise Unreadable(column.rows_with([marks.doubtful]), fault, "decimal")
        return self if marks.decimal is None else replace(self, decimal=marks.decimal)

    def _parsed(self, column: Column) -> Array:
        values = self.without_codes(np.array([self.value(cell) for cell in column.cells], float))
        unread = np.flatnonzero(np.isinf(values))
        if not len(unread):
            return column.spread(values)
        if np.isin(values[np.isfinite(values)], (0, 1)).all():
            values[unread] = [_FLAGS.get(str(column.cells[k]).casefold(), inf) for k in unread]
        if self.decimal is not None:
            self._refuse_other_mark(column, [column.cells[k] for k in unread])
        return column.spread(values)

    def _refuse_other_mark(self, column: Column, unread: list[Cell]) -> None:
        other = replace(self, decimal="comma" if self.decimal == "point" else "point")
        contrary = [cell for cell in unread if not np.isinf(other.value(cell))]
        if contrary:
            fault = f"where numbers have a decimal {self.decimal}"
            raise Unreadable(column.rows_with(contrary), fault, "decimal")


@dataclass(frozen=True)
class Unfilled(Converter):
    """A column that had no value in training, so that nothing was learned of it."""

    kind = NUMBER

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "Unfilled | None":
        return cls(notation.missing) if cls(notation.missing)._is_empty(column) else None

    def _is_empty(self, column: Column) -> bool:
        if _stores_numbers(column) or len(column.objects):
            return not pd.notna(column.values).any()
        return all(is_missing(cell, self.missing, among_words=True) for cell in column.cells)

    def read(self, column: Column) -> Array:
        if not self._is_empty(column):
            self.warn_of_values([column.name])
        return np.full(len(column), nan)

    @staticmethod
    def warn_of_values(names: list[object]) -> None:
        warn(
            f"Column {listing(names)} had no value in training, so its values are ignored. Fit the "
            "model again to use them."
        )


def as_floats(series: pd.Series) -> Array:
    """A series of numbers, flags or durations, which become days."""
    if series.dtype.kind == "m":
        series = series.astype("timedelta64[us]") / _DAY
    return series.to_numpy(np.float64, na_value=np.nan)


def holds_flags(column: Column, notation: Notation) -> bool:
    """Whether a column says only true and false."""
    if _stores_numbers(column):
        return column.dtype.kind == "b"
    filled = (cell for cell in column.cells if not is_missing(cell, notation.missing))
    return all(str(cell).casefold() in _FLAGS for cell in filled)


def _floats(column: Column) -> Array:
    if isinstance(column.values, np.ndarray):
        return column.values.astype(np.float64)
    return as_floats(column.series)


def _stores_numbers(column: Column) -> bool:
    if isinstance(column.dtype, np.dtype):
        return column.dtype.kind in "fiubm"
    is_real = is_numeric_dtype(column.dtype) and column.dtype.kind != "c"
    return is_real or column.dtype.kind in "bm"


def _texts(column: Column) -> list[str]:
    return [cell for cell in column.cells if isinstance(cell, str)]


def _are_codes(cells: list[str], typed: bool) -> bool:
    """Whether these are strings of digits that stand for no quantity.

    Leading zeros show that anywhere. Where the source has types, so does being as few as grades
    are, or as long and as even as postcodes.
    """
    if any(map(is_fraction, cells)):
        return False
    if any(map(is_padded, cells)):
        return True
    if not (typed and all(map(is_number, cells))) or all(map(_PACKED_DATE.fullmatch, cells)):
        return False
    lengths = set(map(len, cells))
    are_postcodes = len(lengths) == 1 and min(lengths) >= _SHORTEST_POSTCODE
    return len(cells) < _FEWEST_NUMBERS or (are_postcodes and all(map(str.isdigit, cells)))
