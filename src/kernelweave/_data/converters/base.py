"""What a converter is, and how it refuses a cell."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.column import Cells, Column, as_series

NUMBER = "number"
CATEGORY = "category"
DATE = "date"
TEXT = "text"
VECTOR = "vector"
IMAGE = "image"
OBJECT = "object"
SAMPLE_ID = "sample ID"


@dataclass(frozen=True)
class Notation:
    """How a table writes its cells, as far as that is known.

    `missing` has the spellings of a gap beyond the usual ones.
    """

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None

    def over(self, other: "Notation") -> "Notation":
        """This notation, with the other's answer wherever this one has none."""
        return Notation(
            missing=tuple(dict.fromkeys(self.missing + other.missing)),
            decimal=self.decimal or other.decimal,
            date_order=self.date_order or other.date_order,
        )


class Unreadable(ValueError):
    """Some `rows` of a column cannot be read. Frames and files each put that in their own words.

    `fault` goes on from "the column holds 'x'". `setting` is the field of `Notation` that would
    settle the matter, and `remedy` says what to do if none would.
    """

    def __init__(
        self, rows: Array, fault: str, setting: str | None = None, remedy: str = ""
    ) -> None:
        super().__init__(fault)
        self.rows = rows
        self.fault = fault
        self.setting = setting
        self.remedy = remedy


@dataclass(frozen=True)
class Converter(ABC):
    """The way from one column's cells to values of one `kind`.

    A cell's value depends on nothing but the cell and these fields, and converting a value again
    changes nothing.
    """

    kind: ClassVar[str]
    missing: tuple[str, ...] = ()

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "Converter | None":
        """The converter for a training column, or None if the column is not of this kind."""
        return None

    @abstractmethod
    def read(self, column: Column) -> Cells:
        """The column's values, with NaN for its gaps. Raises `Unreadable`."""

    def convert(self, column: Column) -> pd.Series:
        """As `read`, in a series."""
        return as_series(self.read(column))

    @property
    def notation(self) -> Notation:
        return Notation(self.missing)

    def with_notation(self, notation: Notation) -> Self:
        return replace(self, missing=notation.missing)

    def amended(self, stated: Notation, shown: Notation) -> Self:
        """What the user `stated` overrules training, and what a table has `shown` fills it out."""
        return self.with_notation(stated.over(self.notation).over(shown))
