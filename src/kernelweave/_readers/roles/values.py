"""A sheet's columns through the converters. A faulty cell is a problem that names its place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.converters import learn_converter, shared_notation
from kernelweave._data.converters.base import DATE, IMAGE, NUMBER, Converter, Notation, Unreadable
from kernelweave._data.converters.column import Column, share
from kernelweave._data.converters.images import Pictures
from kernelweave._data.converters.numbers import FEW_VALUES, Number
from kernelweave._data.converters.numerals import is_number, is_padded, resembles_number
from kernelweave._data.converters.words import Category, StatedCategory, spelling_key
from kernelweave._readers.formats.numbers import padded_columns, to_numbers
from kernelweave._readers.formats.options import quoted
from kernelweave._readers.roles.cells import SheetCells

_LONGEST_SHOWN = 60


@dataclass
class Typed:
    """Some of a sheet's columns, each with its converter.

    `numbers` has those that are plain numbers already, and `pending` the others, by their places
    among the `positions`.
    """

    sheet: SheetCells
    positions: list[int]
    converters: list[Converter]
    numbers: Array
    pending: dict[int, Column]

    @property
    def names(self) -> list[str]:
        return [self.sheet.names[position] for position in self.positions]

    def unconverted(self) -> pd.DataFrame:
        return self._frame({k: column.series for k, column in self.pending.items()})

    def without(self, places: Sequence[int]) -> "Typed":
        if not places:
            return self
        kept = np.setdiff1d(np.arange(len(self.positions)), places).tolist()
        return Typed(
            self.sheet,
            [self.positions[k] for k in kept],
            [self.converters[k] for k in kept],
            self.numbers[:, kept],
            {new: self.pending[k] for new, k in enumerate(kept) if k in self.pending},
        )

    def values(self) -> Array | pd.DataFrame:
        """An array if all are numbers."""
        others = {}
        for k, column in self.pending.items():
            if self.converters[k].kind == IMAGE:
                others[k] = _read_images(self.sheet, self.positions[k], self.converters[k])
                continue
            values = _converted(self.sheet, self.positions[k], column, self.converters[k])
            if values.dtype.kind == "f":
                self.numbers[:, k] = values
            else:
                is_stated = column.is_categorical and isinstance(self.converters[k], Category)
                others[k] = values.astype("category") if is_stated else values.infer_objects()
        return self._frame(others) if others else self.numbers

    def _frame(self, others: dict[int, pd.Series]) -> pd.DataFrame:
        frame = pd.DataFrame(self.numbers, columns=self.names, copy=False)
        for k, series in others.items():
            frame.isetitem(k, series)
        return frame


def learn_columns(sheet: SheetCells, positions: list[int], raw: bool) -> Typed:
    """The columns of a training table. Without `raw`, whatever reads as a number is one."""
    notation = sheet.stated.over(sheet.shown)
    plain = Number(notation.missing, notation.decimal)
    images = sheet.images()
    numbers = to_numbers(sheet.cells(positions), plain)
    is_pending = np.isinf(numbers).any(axis=0) | np.isnan(numbers).all(axis=0)
    is_pending |= np.isin(positions, list(sheet.categorical() | images))
    if raw:
        is_pending |= np.isin(sheet.numbers[positions], list(sheet.grid.typed))
        is_pending |= padded_columns(sheet.cells(positions))
    pending = {k: sheet.column(positions[k]) for k in np.flatnonzero(is_pending).tolist()}
    learned = {
        k: Pictures(notation.missing) if positions[k] in images else learn_converter(one, notation)
        for k, one in pending.items()
    }
    shown = shared_notation(list(learned.values()))
    converters: list[Converter] = [plain] * len(positions)
    for k, converter in learned.items():
        converters[k] = converter.amended(Notation(), shown)
    return Typed(sheet, positions, converters, numbers, pending)


def replay_columns(sheet: SheetCells, positions: list[int], stored: Sequence[Converter]) -> Typed:
    """New rows, under a model's converters and any flags that overrule them."""
    amended = {one: one.amended(sheet.stated, sheet.shown) for one in set(stored)}
    converters = [amended[one] for one in stored]
    numbers = np.full((len(sheet.grid.rows), len(positions)), np.inf)
    places: dict[Converter, list[int]] = {}
    for k, converter in enumerate(converters):
        places.setdefault(converter, []).append(k)
    for converter, own in places.items():
        if isinstance(converter, Number) and not converter.unit:
            numbers[:, own] = to_numbers(sheet.cells([positions[k] for k in own]), converter)
    left = np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist()
    return Typed(
        sheet, positions, converters, numbers, {k: sheet.column(positions[k]) for k in left}
    )


def _read_images(sheet: SheetCells, position: int, converter: Converter) -> pd.Series:
    """Each checked image's full path, or its bytes."""
    pictures = _converted(sheet, position, sheet.column_of_images(position), converter)
    return pictures.astype(object).map(lambda picture: picture.source, na_action="ignore")


def read_words(sheet: SheetCells, position: int) -> Array:
    """A column of groups, events or classes as strings, with None for a gap."""
    is_stated = position in sheet.categorical()
    column = sheet.column(position) if is_stated else sheet.column_of_text(position)
    category = StatedCategory.learn(column, sheet.stated) or Category.of(column, sheet.stated)
    return category.convert(column).to_numpy(object, na_value=None)


def read_times(sheet: SheetCells, position: int) -> Array:
    """A column of dates or numbers."""
    column = sheet.column(position)
    notation = sheet.stated.over(sheet.shown)
    converter = learn_converter(column, notation)
    if all(map(str.isdigit, sheet.text(position))):  # such as the months 01 to 12
        converter = Number(notation.missing)
    if converter.kind not in (DATE, NUMBER):
        sheet.problems.append(
            f"{sheet.source}, {sheet.named([position])}, holds {listing(sheet.text(position), 3)}, "
            "but --order needs dates or numbers."
        )
    return _converted(sheet, position, column, converter).to_numpy()


def read_labels(sheet: SheetCells, position: int) -> Array:
    """Numbers if every label is one or if many are, and otherwise words."""
    column = sheet.column(position)
    if column.typed:
        column = sheet.column_of_text(position)
    number = Number.of(column, sheet.stated.over(sheet.shown))
    counts = sheet.counts(position)
    filled = {cell: count for cell, count in counts.items() if not number.is_gap(cell)}
    if position in sheet.categorical() or any(map(is_padded, filled)):
        return read_words(sheet, position)
    # Classes such as 1, 2 and 2b are words; a few words among many numbers are slips.
    are_many = len(filled) > FEW_VALUES and share(filled, resembles_number) >= 0.5
    if are_many or all(map(is_number, filled)):
        return _converted(sheet, position, column, number).to_numpy()
    words = read_words(sheet, position)
    sheet.problems += respellings(sheet, position, set(words) - {None})
    return words


def respellings(sheet: SheetCells, position: int, levels: set[str]) -> list[str]:
    """A message on each level that the column also spells in a more usual way."""
    counts = sheet.counts(position)
    usual: dict[str, str] = {}
    messages: list[str] = []
    for level in sorted(filter(levels.__contains__, counts), key=lambda level: -counts[level]):
        key = spelling_key(level)
        if usual.setdefault(key, level) != level and len(key) > 1 and len(messages) < 5:
            messages.append(
                f"{sheet.place(sheet.text(position).index(level), position)}, holds {level!r}, and "
                f"other rows hold {usual[key]!r}. Spell them alike, or keep them apart with "
                f"{sheet.flag_for('categorical', position)}."
            )
    return messages


def _converted(sheet: SheetCells, position: int, column: Column, converter: Converter) -> pd.Series:
    try:
        return converter.convert(column)
    except Unreadable as error:
        sheet.problems.append(_describe(sheet, position, error))
        return pd.Series(np.full(len(column), np.nan))


def _describe(sheet: SheetCells, position: int, error: Unreadable) -> str:
    grid = sheet.grid
    rows = error.rows.tolist()
    cells = sheet.text(position)
    cell, *others = dict.fromkeys(cells[row][:_LONGEST_SHOWN] for row in rows)
    if cell == sheet.header[position] and grid.cells.at(rows[0], -1) == sheet.header[-1]:
        return f"{grid.place(rows[0])}, repeats the header, as when tables are pasted together."
    more = f", with {listing(others, 10)}" if others else ""
    remedies = _remedies(sheet, position, cell, error)
    if rows[0] == 0 and not sheet.has_header:
        remedies.insert(0, f"Use {sheet.options.flag('header', 'yes')} if this row holds names")
    advice = "; or ".join([remedies[0], *(text[0].lower() + text[1:] for text in remedies[1:])])
    place = sheet.place(rows[0], position)
    return f"{place}, holds {cell!r} {error.fault}{grid.also(rows)}{more}. {advice}."


def _remedies(sheet: SheetCells, position: int, cell: str, error: Unreadable) -> list[str]:
    flag = sheet.options.flag
    scope = f"{sheet.options.scope}=" if re.search("=.", cell) else ""
    as_gap = f"Correct it, or use --missing {quoted(scope + cell)} if it means no value"
    marks = f"{flag('decimal', 'comma')} or {flag('decimal', 'point')}"
    orders = f"{flag('date-order', 'day-first')} or {flag('date-order', 'month-first')}"
    remedies = {
        "decimal": [f"Name the decimal mark, with {marks}", as_gap],
        "date_order": [f"Write dates as YYYY-MM-DD, or name their one order with {orders}"],
        "missing": [as_gap],
        None: [error.remedy],
    }[error.setting]
    if not sheet.is_for_model:
        remedies.append(f"Use {sheet.flag_for('drop', position)} to leave the column out")
        if position not in sheet.images():
            remedies.append(f"Use {sheet.flag_for('categorical', position)} if it holds categories")
    return remedies
