"""A sheet's columns as numbers, flags, dates, lists or words. Faults go to its `problems`."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._readers.formats.dates import date_orders, is_date, to_dates
from kernelweave._readers.formats.numbers import (
    find_decimal,
    is_missing,
    resembles_number,
    to_numbers,
)
from kernelweave._readers.guesses.header import is_fraction

if TYPE_CHECKING:
    from kernelweave._readers.roles.sheet import Sheet

FEW_CATEGORIES = 12
ID_SUFFIX = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")
_FLAGS = {"false": 0.0, "true": 1.0}
_LIST = re.compile(r"\[\s*[-+]?\.?\d[-+\d.,eEna\s]*\]")


def read_annotation(sheet: "Sheet", position: int, role: str) -> Array:
    """Labels are numbers if every one is. Otherwise these are words, with None for a gap."""
    stated = role != "labels" or position in sheet.categorical()
    if not (stated or any(re.match(r"0\d", cell) for cell in sheet.text(position))):
        numbers = _read_numbers(sheet, [position])[:, 0]
        if not np.isinf(numbers).any():
            return numbers
        # Classes such as 1, 2 and 2b are words; a few words among many numbers are typos.
        if len(np.unique(numbers)) > FEW_CATEGORIES and _mostly(sheet, position, resembles_number):
            _refuse_cells(sheet, position, np.isinf(numbers), "a finite number")
        sheet.problems += _respellings(sheet, position)
    return _read_words(sheet, position).to_numpy(object, na_value=None)


def read_columns(
    sheet: "Sheet", positions: list[int], raw: bool, kinds: Mapping[int, str] | None = None
) -> Array | pd.DataFrame:
    """An array if all are numbers. Without `raw`, every other column is read as words.

    `kinds` has the kind that a model expects of each position. Otherwise the cells decide.
    """
    stated, typed = sheet.categorical(), sheet.grid.typed if raw else {}
    numbers = _read_numbers(sheet, positions)
    has_words, others = np.isinf(numbers).any(axis=0), {}
    for k, position in enumerate(positions):
        if kinds is not None:
            kind = kinds[position]
        elif position in stated or has_words[k] or sheet.numbers[position] in typed:
            kind = "category" if position in stated else _find_kind(sheet, position, raw)
        else:
            continue
        if kind == "number":
            if has_words[k]:
                numbers[:, k] = _read_flags(sheet, position, numbers[:, k])
        elif kind in ("date", "vector"):
            others[k] = (_read_dates if kind == "date" else _read_lists)(sheet, position)
        else:
            words = _read_words(sheet, position)
            others[k] = words.astype(kind) if kind == "category" and kinds is None else words
    if not others:
        return numbers
    frame = pd.DataFrame({k: others.get(k, numbers[:, k]) for k in range(len(positions))})
    return frame.set_axis([sheet.names[k] for k in positions], axis=1)


def _stored(sheet: "Sheet", position: int) -> pd.Series | None:
    """The column with its own type, if the format has types."""
    column = sheet.grid.typed.get(sheet.numbers[position])
    return None if column is None else column[sheet.grid.rows].reset_index(drop=True)


def _mostly(sheet: "Sheet", position: int, test: Callable[[str], Any]) -> bool:
    gaps = sheet.options.missing
    known = {c: n for c, n in sheet.counts(position).items() if not is_missing(c) and c not in gaps}
    return 2 * sum(count for cell, count in known.items() if test(cell)) >= sum(known.values())


def _find_kind(sheet: "Sheet", position: int, raw: bool) -> str:
    """A model's name for the kind, or "words" where that is for the model to decide."""
    stored = _stored(sheet, position)
    if stored is not None and "[...]" in sheet.counts(position):
        if not raw:
            sheet.problems.append(
                f"{sheet.source}, {sheet.named([position])}, holds lists or records. Read it with "
                f"raw=True, or leave it out with --drop {sheet.names[position]!r}."
            )
        return "vector"
    if raw and stored is not None and stored.dtype == "category":
        return "category"
    if _mostly(
        sheet, position, resembles_number
    ):  # whole numbers that are stored as text are codes
        is_code = raw and stored is not None and not any(map(is_fraction, sheet.counts(position)))
        return "words" if is_code and stored is not None and stored.notna().any() else "number"
    if raw:
        if all(cell.casefold() in _FLAGS or is_missing(cell) for cell in sheet.counts(position)):
            return "number"
        for kind, test in (("date", is_date), ("vector", _LIST.fullmatch)):
            if _mostly(sheet, position, test):
                return kind
    if not raw:
        sheet.problems += _respellings(sheet, position)
    elif len(sheet.counts(position)) <= 2 * FEW_CATEGORIES:
        for message in _respellings(sheet, position):
            warn(message)
    return "words"


def _read_numbers(sheet: "Sheet", positions: list[int]) -> Array:
    adjacent = (np.diff(positions) == 1).all()
    columns = slice(positions[0], positions[-1] + 1) if adjacent else positions
    grid, options = sheet.grid, sheet.options
    cells = grid.cells.part(np.s_[:, columns])
    decimal, doubt = (
        (options.decimal, None) if options.decimal else find_decimal(cells, grid.separator)
    )
    if doubt is not None:  # the table's other columns may settle it
        decimal, unsettled = find_decimal(grid.cells, grid.separator)
        if unsettled is not None:
            sheet.problems.append(
                f"{sheet.place(doubt[0], positions[doubt[1]])}, holds {cells[doubt]!r}, whose mark "
                "could separate decimals or thousands. Name the decimal mark, with "
                f"{options.flag('decimal', 'comma')} or {options.flag('decimal', 'point')}."
            )
    return to_numbers(cells, decimal, options.missing)


def _read_words(sheet: "Sheet", position: int, among_words: bool = True) -> pd.Series:
    """A column's cells, with NaN for each spelling of "missing"."""
    cells = sheet.text(position)
    gaps = {cell for cell in set(cells) if is_missing(cell, among_words)} | {*sheet.options.missing}
    if "-" in cells and not any("+" in cell for cell in cells):  # beside "+", it is a result
        gaps.add("-")
    return pd.Series([np.nan if cell in gaps else cell for cell in cells])


def _read_flags(sheet: "Sheet", position: int, numbers: Array) -> Array:
    """The numbers, with true and false as 1 and 0 if no others are among them."""
    if np.isin(numbers[np.isfinite(numbers)], (0, 1)).all():
        flags = np.array([_FLAGS.get(cell.casefold(), np.inf) for cell in sheet.text(position)])
        numbers = np.where(np.isinf(numbers), flags, numbers)
    _refuse_cells(sheet, position, np.isinf(numbers), "a finite number")
    return numbers


def _read_dates(sheet: "Sheet", position: int) -> pd.Series:
    if (stored := _stored(sheet, position)) is not None and stored.dtype.kind == "M":
        return stored if stored.dt.tz is None else stored.dt.tz_convert(None)
    cells, flag = _read_words(sheet, position, among_words=False).astype(object), sheet.options.flag
    found = date_orders(cells.dropna().unique().tolist())
    orders = {*found, sheet.options.date_order} - {None}
    if found and len(orders) != 1:
        shown = [found[order] for order in orders if order in found] or [found[None]]
        fault = "does not keep to one order of" if orders else "does not show the order of"
        sheet.problems.append(
            f"{sheet.place(cells.tolist().index(shown[0]), position)}, holds {listing(shown)}, and "
            f"{fault} day and month. Write dates as YYYY-MM-DD, or use "
            f"{flag('date-order', 'day-first')} or {flag('date-order', 'month-first')}."
        )
    order = next(iter(orders), None)
    if found:
        sheet.notes.append(f"{sheet.named([position])} is read {order}")
    dates = to_dates(cells, order)
    _refuse_cells(sheet, position, dates.isna() & cells.notna(), "a date")
    return dates


def _read_lists(sheet: "Sheet", position: int) -> pd.Series:
    cells, stored = _read_words(sheet, position, among_words=False), _stored(sheet, position)
    lists = np.full(len(cells), np.nan, object)
    for row, cell in cells.dropna().items():
        entries = cell.strip("[]").replace(",", " ").split()
        with suppress(TypeError, ValueError):
            lists[row] = np.array(
                stored[row] if stored is not None and cell == "[...]" else entries, float
            )
    _refuse_cells(sheet, position, pd.isna(lists) & cells.notna(), "a list of numbers")
    return pd.Series(lists)


def _refuse_cells(sheet: "Sheet", position: int, faulty: Any, expected: str) -> None:
    if not (rows := np.flatnonzero(faulty).tolist()):
        return
    grid, name = sheet.grid, sheet.names[position]
    cell, *others = dict.fromkeys(text[:60] for text in grid.cells[rows, position].tolist())
    if cell == sheet.header[position] and grid.cells[rows[0], -1] == sheet.header[-1]:
        sheet.problems.append(
            f"{grid.place(rows[0])}, repeats the header, as when tables are pasted together. "
            "Delete it there."
        )
        return
    sheet.problems.append(
        f"{sheet.place(rows[0], position)}, holds {cell!r} where {expected} is expected"
        f"{grid.also(rows)}{f', with {listing(others, 10)}' if others else ''}. Correct it; or use "
        f"--missing {cell!r} if it means no value, --drop {name!r} to leave the column out, or "
        f"--categorical {name!r} if the column holds categories."
    )


def _respellings(sheet: "Sheet", position: int) -> list[str]:
    """A message on each word that the column also spells in a more usual way."""
    usual, messages = dict[str, str](), []
    for word, _ in sheet.counts(position).most_common():
        key = " ".join(unicodedata.normalize("NFKC", word).casefold().rstrip(".").split())
        is_gap = is_missing(word, among_words=True) or word in sheet.options.missing
        if (
            not is_gap
            and usual.setdefault(key, word) != word
            and len(key) > 1
            and len(messages) < 5
        ):
            messages.append(
                f"{sheet.place(sheet.text(position).index(word), position)}, holds {word!r}, and "
                f"other rows hold {usual[key]!r}. Spell them alike, or keep them apart with "
                f"--categorical {sheet.names[position]!r}."
            )
    return messages


def are_distinct_integers(cells: list[str]) -> bool:
    whole = all(re.fullmatch(r"-?\d+(\.0)?", cell) for cell in cells)
    return whole and len(set(cells)) >= 0.95 * len(cells)
