"""The cells of a sheet's columns as numbers or as words."""

import re
import unicodedata
from collections import Counter

import numpy as np

from kernelweave._arrays import Array
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.numbers import (
    MISSING_TEXT,
    find_decimal,
    is_missing,
    resembles_number,
    to_numbers,
)
from kernelweave._readers.roles.sheet import Sheet

FEW_CATEGORIES = 12


def read_annotation(sheet: Sheet, position: int, numeric: bool = True) -> Block:
    """Labels or groups: numbers if all are, or else words, with None where one is missing."""
    cells = sheet.text(position)
    stated = position in stated_categories(sheet)
    if not numeric or stated or any(re.match(r"0\d", cell) for cell in cells):
        words = read_words(sheet, position, np.zeros(len(cells)), stated=True)
    elif np.isinf(values := read_numbers(sheet, [position])[:, 0]).any():
        # Classes such as 1, 2 and 2b are words; a few words among many numbers are slips.
        measured = len(np.unique(values)) > FEW_CATEGORIES
        words = read_words(sheet, position, values if measured else None, stated=False)
    else:
        return sheet.block(values, [sheet.names[position]])
    return sheet.block(np.array(words, object), [sheet.names[position]])


def stated_categories(sheet: Sheet) -> set[int]:
    return {k for columns in sheet.options.categorical for k in sheet.select(columns)}


def read_numbers(sheet: Sheet, positions: list[int]) -> Array:
    adjacent = (np.diff(positions) == 1).all()
    columns = slice(positions[0], positions[-1] + 1) if adjacent else positions
    cells = sheet.grid.cells.part(np.s_[:, columns])
    decimal = sheet.options.decimal
    if decimal is None:
        decimal, doubt = find_decimal(cells, sheet.grid.separator)
        if doubt is not None:  # the table's other columns may settle it
            decimal, unsettled = find_decimal(sheet.grid.cells, sheet.grid.separator)
            if unsettled is not None:
                flag = sheet.options.flag
                raise InputError(
                    f"{sheet.place(doubt[0], positions[doubt[1]])}, holds {cells[doubt]!r}, whose "
                    "mark could separate decimals or thousands. Name the decimal mark, with "
                    f"{flag('decimal', 'comma')} or {flag('decimal', 'point')}."
                )
    return to_numbers(cells, decimal, sheet.options.missing)


def read_words(sheet: Sheet, position: int, values: Array | None, stated: bool) -> list:
    cells = sheet.text(position)
    counts = Counter(cells)
    gaps = {cell for cell in counts if cell.casefold() in MISSING_TEXT} | {*sheet.options.missing}
    if not any("+" in cell for cell in counts):
        gaps.add("-")
    if not stated:
        known = {cell: count for cell, count in counts.items() if not is_missing(cell)}
        numbers = sum(count for cell, count in known.items() if resembles_number(cell))
        if values is not None and 2 * numbers >= sum(known.values()):
            refuse_cell(sheet, int(np.isinf(values).argmax()), position)
        _refuse_respellings(sheet, position, [c for c, _ in counts.most_common() if c not in gaps])
    return [None if cell in gaps else cell for cell in cells]


def refuse_cell(sheet: Sheet, row: int, position: int) -> None:
    cell, name = sheet.grid.cells[row, position], sheet.names[position]
    if cell == sheet.header[position] and sheet.grid.cells[row, -1] == sheet.header[-1]:
        raise InputError(
            f"{sheet.grid.place(row)}, repeats the header, as when tables are pasted together. "
            "Delete it there."
        )
    raise InputError(
        f"{sheet.place(row, position)}, holds {cell[:60]!r} where a finite number is expected. "
        f"Correct it; or use --missing {cell[:60]!r} if it means no value, --drop {name!r} to "
        f"leave the column out, or --categorical {name!r} if the column holds categories."
    )


def _refuse_respellings(sheet: Sheet, position: int, words: list[str]) -> None:
    usual: dict[str, str] = {}
    for word in words:
        key = " ".join(unicodedata.normalize("NFKC", word).casefold().rstrip(".").split())
        if usual.setdefault(key, word) != word and len(key) > 1:
            raise InputError(
                f"{sheet.place(sheet.text(position).index(word), position)}, holds {word!r}, and "
                f"other rows hold {usual[key]!r}. Spell them alike, or keep them apart with "
                f"--categorical {sheet.names[position]!r}."
            )
