"""A sheet's columns as numbers, flags, dates, lists or words."""

import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.dates import date_orders, is_date, to_dates
from kernelweave._readers.formats.numbers import is_fraction, is_missing, resembles_number

if TYPE_CHECKING:
    from kernelweave._readers.roles.sheet import Sheet

FEW_CATEGORIES = 12
_FLAGS = {"false": 0.0, "true": 1.0}
_LIST = re.compile(r"\[\s*[-+]?\.?\d[-+\d.,eEna\s]*\]")


def read_columns(
    sheet: "Sheet", positions: list[int], raw: bool, kinds: list[str] | None = None
) -> Array | pd.DataFrame:
    """An array if all are numbers. The cells decide their kinds, unless a model has `kinds`."""
    stated, numbers = sheet.categorical(), sheet.read_numbers(positions)
    plain = ~np.isinf(numbers).any(axis=0) & ~np.isin(positions, list(stated))
    plain &= ~np.isin(sheet.numbers[positions], list(sheet.grid.typed if raw else ()))
    others = {}
    for k in np.flatnonzero(~plain | (np.array(kinds or "number") != "number")).tolist():
        column = Column(sheet, positions[k])
        kind = kinds[k] if kinds else "stated" if positions[k] in stated else column.find_kind(raw)
        if kind == "number":
            numbers[:, k] = column.with_flags(numbers[:, k])
        elif kind in ("date", "vector"):
            others[k] = column.dates() if kind == "date" else column.lists()
        else:
            others[k] = column.words().astype("category") if kind == "stated" else column.words()
    if not others:
        return numbers
    frame = pd.DataFrame({k: others.get(k, numbers[:, k]) for k in range(len(positions))})
    return frame.set_axis([sheet.names[k] for k in positions], axis=1)


class Column:
    """One column's cells. `known` counts those that are no gaps, and faults go to the sheet."""

    def __init__(self, sheet: "Sheet", position: int) -> None:
        self.sheet, self.position, self.name = sheet, position, sheet.names[position]
        self.cells, self.counts = sheet.text(position), sheet.counts(position)
        gaps = {*filter(is_missing, self.counts), *sheet.options.missing}
        self.known = {cell: n for cell, n in self.counts.items() if cell not in gaps}
        typed = sheet.grid.typed.get(sheet.numbers[position])  # as the format stores it
        self.stored = None if typed is None else typed[sheet.grid.rows].reset_index(drop=True)
        self.is_nested = typed is not None and any(map(is_list_like, typed.dropna().iloc[:1]))

    def share(self, test: Callable[[str], Any]) -> float:
        passed = sum(count for cell, count in self.known.items() if test(cell))
        return passed / sum(self.known.values()) if self.known else 0

    def find_kind(self, raw: bool) -> str:
        """Without `raw`, a column holds numbers or words."""
        if self.is_nested or (raw and self.share(_LIST.fullmatch) > 0.5):
            return "vector"
        if raw and self.stored is not None and self.stored.dtype == "category":
            return "stated"
        if raw and self.share(is_date) > 0.5:
            return "date"
        if raw and all(cell.casefold() in _FLAGS for cell in self.known):
            return "number"
        if self.share(resembles_number) >= 0.5 and not (raw and self._holds_codes()):
            return "number"
        if not raw:
            self.sheet.problems += self.respellings()
        elif len(self.counts) <= 2 * FEW_CATEGORIES:
            for message in self.respellings():
                warn(message)
        return "words"

    def _holds_codes(self) -> bool:
        """Whether the words among these numbers are too usual to be slips, as in 1, 2, 3+."""
        words = [count for cell, count in self.known.items() if not resembles_number(cell)]
        if not words:  # such as postcodes that are stored as text
            return self.stored is not None and not any(map(is_fraction, self.known))
        if len(self.known) <= FEW_CATEGORIES:
            return min(words) > 1
        return len(words) > max(FEW_CATEGORIES, len(self.known) / 10)

    def labels(self) -> Array:
        """Numbers if every one is, and otherwise words, with None for a gap."""
        if not any(re.match(r"0\d", cell) for cell in self.counts):
            numbers = self.sheet.read_numbers([self.position])[:, 0]
            if not np.isinf(numbers).any():
                return numbers
            # Classes such as 1, 2 and 2b are words; a few words among many numbers are typos.
            if len(np.unique(numbers)) > FEW_CATEGORIES and self.share(resembles_number) >= 0.5:
                self._refuse(np.isinf(numbers), "a finite number")
            self.sheet.problems += self.respellings()
        return self.words().to_numpy(object, na_value=None)

    def words(self, categories: Collection[str] = ()) -> pd.Series:
        """With NaN for each spelling of "missing", unless it is among a model's `categories`."""
        gaps = {cell for cell in self.counts if is_missing(cell, among_words=True)}
        if not any("+" in cell for cell in self.counts):  # beside "+", a dash is a negative result
            gaps.add("-")
        gaps = gaps.difference(categories).union(self.sheet.options.missing)
        return pd.Series([np.nan if cell in gaps else cell for cell in self.cells])

    def with_flags(self, numbers: Array) -> Array:
        """The column's numbers, with true and false as 1 and 0 if it has no others."""
        if np.isin(numbers[np.isfinite(numbers)], (0, 1)).all():
            flags = [_FLAGS.get(cell.casefold(), np.inf) for cell in self.cells]
            numbers = np.where(np.isinf(numbers), flags, numbers)
        self._refuse(np.isinf(numbers), "a finite number")
        return numbers

    def dates(self) -> pd.Series:
        if (stored := self.stored) is not None and stored.dtype.kind == "M":
            return stored if stored.dt.tz is None else stored.dt.tz_convert(None)
        found, options = date_orders(list(self.known)), self.sheet.options
        shown_orders = sorted({*found, options.date_order} - {None}, key=str)
        order, *others = shown_orders or [self.sheet.date_order]
        if found and (others or order is None):
            shown = [cell for key, cell in found.items() if key] or [found[None]]
            self.sheet.problems.append(
                f"{self._place(shown[0])}, holds {listing(shown)}, which leaves the order of day "
                "and month unclear. Write dates as YYYY-MM-DD, or name their one order with "
                f"{options.flag('date-order', 'day-first')} or month-first."
            )
        if found:
            self.sheet.date_order = order
            self.sheet.notes.append(f"{self.name!r} is read {order}")
        dates = to_dates(self.cells, order)
        self._refuse(dates.isna() & pd.Index(self.cells).isin(self.known), "a date")
        return dates

    def lists(self) -> pd.Series:
        lists, is_known = np.full(len(self.cells), np.nan, object), np.zeros(len(self.cells), bool)
        given: Any = self.stored if self.is_nested else map(_entries, self.cells)
        for row, (cell, entries) in enumerate(zip(self.cells, given, strict=True)):
            with suppress(TypeError, ValueError):
                is_known[row] = cell in self.known and len(entries)
                lists[row] = np.array(entries, float) if is_known[row] else np.nan
        self._refuse(pd.isna(lists) & is_known, "a list of numbers")
        return pd.Series(lists)

    def respellings(self) -> list[str]:
        """A message on each word that the column also spells in a more usual way."""
        first, usual = dict[str, str](), dict[str, str]()
        for word in sorted(self.words().dropna().unique(), key=lambda word: -self.counts[word]):
            key = " ".join(unicodedata.normalize("NFKC", word).casefold().rstrip(".").split())
            if first.setdefault(key, word) != word and len(key) > 1:
                usual[word] = first[key]
        return [
            f"{self._place(word)}, holds {word!r}, and other rows hold {usual[word]!r}. Spell them "
            f"alike, or keep them apart with --categorical {self.name!r}."
            for word in list(usual)[:5]
        ]

    def _place(self, cell: str) -> str:
        return self.sheet.place(self.cells.index(cell), self.position)

    def _refuse(self, faulty: Any, expected: str) -> None:
        if not (rows := np.flatnonzero(faulty).tolist()):
            return
        grid, header = self.sheet.grid, self.sheet.header
        cell, *others = dict.fromkeys(self.cells[row][:60] for row in rows)
        more = f", with {listing(others, 10)}" * bool(others)
        self.sheet.problems.append(
            f"{grid.place(rows[0])}, repeats the header, as when tables are pasted together."
            if cell == header[self.position] and grid.cells[rows[0], -1] == header[-1]
            else f"{self.sheet.place(rows[0], self.position)}, holds {cell!r} where {expected} is "
            f"expected{grid.also(rows)}{more}. Correct it; or use --missing {cell!r} if it means "
            f"no value, --drop {self.name!r} to leave the column out, or --categorical "
            f"{self.name!r} if the column holds categories."
        )


def _entries(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()
