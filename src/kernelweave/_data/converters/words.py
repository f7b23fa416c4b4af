"""Columns of categories and of text, and columns that hold nothing we know."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.converters.base import (
    CATEGORY,
    OBJECT,
    TEXT,
    Converter,
    Notation,
    Unreadable,
)
from kernelweave._data.converters.column import Cell, Column, share
from kernelweave._data.converters.gaps import READ_AS_GAPS, is_missing

MOST_CATEGORIES = 40  # more strings than these tend to share words, which text makes use of
# A character of Thai, Lao, Tibetan, Burmese, Khmer, Japanese or Chinese, which have no spaces.
UNSPACED = r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"
_WORDS_IN_PROSE = 3
_JUDGED_CELLS = 1000
_FIGURES = re.compile(r"(?!\d+$)\W*\d[\W\d_]*")  # such as 120/80; digits alone may be a code


def count_words(cell: str) -> float:
    """In a script without spaces, two characters count as a word."""
    return max(len(cell.split()), len(re.findall(UNSPACED, cell)) / 2)


@dataclass(frozen=True)
class Category(Converter):
    """Strings, of which training had these `levels`. A level is never a gap, however it is spelled.

    A cell that another program has respelled, as 01 to 1 or TRUE to True, is given its level back.
    """

    kind = CATEGORY
    levels: tuple[str, ...] = ()

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "Category | None":
        if len(column.objects):
            return None
        category = cls.of(column, notation)
        levels = category.levels
        if all(map(str.isdigit, levels)):  # codes, which have no words to share
            return category
        if len(levels) > MOST_CATEGORIES:
            return None
        n_filled = sum(column.counts.get(level, 0) for level in levels)
        is_prose = np.mean(list(map(count_words, levels))) >= _WORDS_IN_PROSE
        return None if is_prose and 2 * len(levels) > n_filled else category

    @classmethod
    def of(cls, column: Column, notation: Notation) -> "Category":
        """The converter that takes a column's cells for categories, however many there are."""
        cells = {str(cell) for cell in column.cells}
        levels = {cell for cell in cells if not is_missing(cell, notation.missing, True)}
        if "-" in cells and any("+" in cell for cell in cells):  # a negative result, and no gap
            levels |= {"-"}.difference(notation.missing)
        return Category(notation.missing, tuple(sorted(levels)))

    @cached_property
    def _by_spelling(self) -> dict[str | float, str]:
        """The level for each spelling of it, exact or not."""
        alike = {_canonical(level): level for level in self.levels}
        return alike | {level: level for level in self.levels}

    @cached_property
    def levels_read_as_gaps(self) -> list[str]:
        """The levels that pandas.read_csv would lose."""
        return [level for level in self.levels if level in READ_AS_GAPS]

    def _level(self, cell: str) -> str | None:
        if cell in self.missing:
            return None
        level = self._by_spelling.get(cell)
        if level is None and is_missing(cell, among_words=True):
            return None
        return level or self._by_spelling.get(_canonical(cell), cell)

    def read(self, column: Column) -> Array:
        return _strings(column, self._level)


class StatedCategory:
    """Takes the columns that the user has called categories, whose cells count as written."""

    @staticmethod
    def learn(column: Column, notation: Notation) -> Category | None:
        if not column.is_categorical:
            return None
        levels = {str(cell) for cell in column.cells} - {"", *notation.missing}
        return Category(notation.missing, tuple(sorted(levels)))


@dataclass(frozen=True)
class Prose(Converter):
    """Text, long or short."""

    kind = TEXT

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> Self | None:
        if len(column.objects):
            return None
        judged: dict[Cell, int] = dict.fromkeys(map(str, column.cells[:_JUDGED_CELLS]), 1)
        return None if share(judged, _FIGURES.fullmatch) > 0.5 else cls(notation.missing)

    def _text(self, cell: str) -> str | None:
        is_gap = cell in READ_AS_GAPS or is_missing(cell, self.missing, among_words=True)
        return None if is_gap else cell

    def read(self, column: Column) -> Array:
        return _strings(column, self._text)


@dataclass(frozen=True)
class Unknown(Converter):
    """A column that no other converter takes. It is refused, unless it is left out first."""

    kind = OBJECT

    def read(self, column: Column) -> Array:
        if len(column.objects):
            _refuse_objects(column)
        rows = column.rows_with(cell for cell in column.cells if _FIGURES.fullmatch(str(cell)))
        fault = "which is no number, date or text"
        raise Unreadable(rows, fault, remedy="Give each number in it a column of its own")


@dataclass(frozen=True)
class AsGiven(Converter):
    """Cells that no other converter reads, left as they are for the user's own transformer."""

    kind = OBJECT

    def read(self, column: Column) -> Array:
        return column.series.astype(object).to_numpy()


def _strings(column: Column, read: Callable[[str], str | None]) -> Array:
    strings = column.strings(read)
    if strings is None:
        _refuse_objects(column)
    return strings


def _refuse_objects(column: Column) -> NoReturn:
    kind = type(column.values[column.objects[0]]).__name__
    fault = f"which is an object of the type {kind}, and no number, date, list or text"
    raise Unreadable(column.objects, fault, remedy="Turn the cells into one of those")


def spelling_key(level: str) -> str:
    """What two spellings of one level share: all but their case, spacing and a final point."""
    return " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())


def _canonical(level: str) -> str | float:
    try:
        return float(level)
    except ValueError:
        return spelling_key(level)
