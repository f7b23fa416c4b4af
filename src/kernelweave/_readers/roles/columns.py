"""The columns of one table, and the rules for picking them, on this machine or on a cluster."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from kernelweave._arrays import Array
from kernelweave._readers.formats.block import Block, distinct_names
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.guesses.layout import Hints

UNNAMED = "column "  # followed by its number, this names a column that has no name
UNNAMED_INDEXES = ("", "Unnamed: 0", "__index_level_0__", "__null_dask_index__")


class Columns(ABC):
    """Columns are known by position, from 0. Subclasses say how their values are read.

    `header` holds the names as written, `names` makes them distinct and not blank, and `numbers`
    holds each column's number in the file, from 1. `taken` holds the columns that cannot be
    features: IDs, labels, groups and those that were dropped.
    """

    def __init__(
        self, source: str, header: list[str], numbers: Array, options: TableOptions
    ) -> None:
        self.source, self.header, self.numbers, self.options = source, header, numbers, options
        self.names = distinct_names(
            [name or f"{UNNAMED}{k}" for name, k in zip(header, numbers, strict=True)]
        )
        self.taken: set[int] = set()
        self.notes: list[str] = []

    @abstractmethod
    def annotation(self, position: int, role: str) -> Block:
        """Read a column as the labels, which may be numbers, or in another role, as text."""

    @abstractmethod
    def varies(self, position: int) -> bool:
        """Whether a column holds more than one value."""

    @abstractmethod
    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        """Which of these columns holds the sample IDs, if any does."""

    def position(self, column: str, by_number: bool = True) -> int | None:
        """A column by its name, or by its number: from 1, or from -1 for the last."""
        for fold in (str, str.casefold):
            found = [k for k, name in enumerate(self.names) if fold(name) == fold(column.strip())]
            if len(found) == 1:
                return found[0]
        number = {"first": "1", "last": "-1"}.get(column, column).strip()
        if not by_number or not re.fullmatch(r"-?\d{1,9}", number):
            return None
        if -len(self.names) <= int(number) < 0:
            return len(self.names) + int(number)
        return next(iter(np.flatnonzero(self.numbers == int(number)).tolist()), None)

    def select(self, columns: str) -> list[int]:
        """The columns of a name, number, range or pattern, or of a list of them; [] if none."""
        if (position := self.position(columns)) is not None:
            return [position]
        if "," in columns:
            parts = [self.select(part) for part in columns.split(",")]
            return list(dict.fromkeys(k for part in parts for k in part)) if all(parts) else []
        for mark in re.finditer(r"[:-]|\.\.", columns):
            first, last = map(self.position, (columns[: mark.start()], columns[mark.end() :]))
            if first is not None and last is not None:
                return list(range(min(first, last), max(first, last) + 1))
        pattern = columns.strip().casefold()
        return [k for k, name in enumerate(self.names) if fnmatchcase(name.casefold(), pattern)]

    def select_all(self, selections: Iterable[str]) -> set[int]:
        return {k for columns in selections for k in self.select(columns)}

    def free(self) -> list[int]:
        return [k for k in range(len(self.names)) if k not in self.taken]

    def categorical(self) -> set[int]:
        return self.select_all(self.options.categorical)

    def _find_ids(self, hints: Hints) -> int | None:
        """The column that --id-column names, or else a guess among those that no flag names."""
        if (stated := self.options.id_column) is not None:
            if str(stated).casefold() == "none":
                return None
            if len(found := self.select(str(stated))) == 1:
                return found[0]
        claimed = {self.position(name) for name in hints.claimed}
        claimed |= self.select_all(self.options.drop) | self.categorical()
        return self._guess_ids([k for k in range(len(self.names)) if k not in claimed], hints)
