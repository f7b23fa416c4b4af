"""Numbers and missing values, as people write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from csv import QUOTE_NONE
from io import BytesIO
from math import inf, isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, spans
from kernelweave._readers.formats.cells import END, Cells

_MISSING_TEXT = {"", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "missing", ".", "--"}
# Among words these may be categories, such as no treatment or a negative test.
_MISSING_NUMBER = _MISSING_TEXT | {"none", "nil", "-", "–", "—", "nd", "n.d.", "n/d", "-nan"}
_MISSING_NUMBER |= {"#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?", "#nv", "unknown"}
_MISSING_BRACKETED = {"pending", "discrepancy", "blank", "empty", "no data"}
_BRACKETED = re.compile(r"[\[(<]([a-z][a-z /.]+)[\])>]")
_SPACES = "' \u2019\u00a0\u202f"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_GRAMMARS = {
    name: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    )
    for name, (mark, group) in _MARKS.items()
}
_PLAIN = {
    name: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(group + _SPACES))
    for name, (mark, group) in _MARKS.items()
}
_DECORATED = re.compile(r"[<>≤≥~$€£(]? ?[-+−]?(\d[\d.,]*|inf|infinity) ?[%)€*-]?", re.IGNORECASE)
_CHUNK_CELLS, _SAMPLED_CELLS = 1 << 17, 20_000
# Before 3.1, pandas rounds the last digit exactly only with an option that 3.1 deprecates.
_ROUNDS_EXACTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_ONE_COLUMN: dict[str, Any] = {} if _ROUNDS_EXACTLY else {"float_precision": "round_trip"}
_ONE_COLUMN |= {"names": [0], "sep": "\0", "lineterminator": END, "quoting": QUOTE_NONE}
_ONE_COLUMN |= {"skip_blank_lines": False, "keep_default_na": False, "low_memory": False}


def is_number(cell: str) -> bool:
    return any(grammar.fullmatch(cell) for grammar in _GRAMMARS.values())


def is_missing(cell: str, among_words: bool = False) -> bool:
    cell = cell.casefold()
    if bracketed := _BRACKETED.fullmatch(cell):
        return bracketed[1] in _MISSING_NUMBER | _MISSING_BRACKETED or cell[1:5] == "not "
    return cell in (_MISSING_TEXT if among_words else _MISSING_NUMBER)


def is_fraction(cell: str) -> bool:
    return is_number(cell) and re.search(r"[.,]\d*[1-9]", cell) is not None


def resembles_number(cell: str) -> bool:
    return is_number(cell) or _DECORATED.fullmatch(cell) is not None


def find_decimal(cells: Cells, separator: str | None) -> tuple[str, tuple[int, int] | None]:
    """The decimal mark, and the place of a cell such as 1,234 if nothing settles how to read it."""
    doubtful: dict[str, tuple[int, int]] = {}
    seen, commas = 0, False
    for rows in spans(len(cells), _SAMPLED_CELLS // cells.numbers.shape[1]):
        if b"." not in (text := cells.part(rows).packed()) and b"," not in text:
            continue
        chunk = cells[rows]
        marked = (np.strings.find(chunk, ".") >= 0) | (np.strings.find(chunk, ",") >= 0)
        for (row, column), cell in zip(np.argwhere(marked), chunk[marked].tolist(), strict=True):
            point, comma = (grammar.fullmatch(cell) for grammar in _GRAMMARS.values())
            if point and not comma:
                return "point", None
            if point:
                doubtful.setdefault("," if "," in cell else ".", (rows.start + row, column))
            commas |= bool(comma and not point)
            seen += bool(comma)
        if commas and seen > _SAMPLED_CELLS:
            break
    if commas:
        return "comma", None
    # Semicolons are usual in locales where the point in 1.234 separates thousands.
    return "point", doubtful.get(",") or (doubtful.get(".") if separator == ";" else None)


def to_numbers(cells: Cells, decimal: str, missing: Collection[str]) -> Array:
    """The cells' values: NaN where one is missing, and infinity where it is not a number."""
    values = np.full(cells.numbers.shape, inf) if cells.values is None else cells.values.copy("K")
    numbers = cells.numbers
    if min(numbers.shape) > 1 and numbers[1, 0] < numbers[0, 1] and cells.values is None:
        _fill(values.T, cells.turned(), decimal, missing)  # in the order of the file
    else:
        _fill(values, cells, decimal, missing)
    for code in filter(is_number, missing):
        values[values == _parse(code, decimal, ())] = nan
    return values


def _fill(values: Array, cells: Cells, decimal: str, missing: Collection[str]) -> None:
    """Parse the infinite entries, in chunks. Columns of words and spellings of "missing" are
    remembered, so that later chunks can take the fast path through pandas.
    """
    gaps, is_plain = {"", "NA"}, np.isinf(values).all(axis=0)
    for rows in spans(len(cells), _CHUNK_CELLS // values.shape[1]):
        chunk, found = cells.part(rows), values[rows]
        columns = slice(None) if is_plain.all() else is_plain
        with suppress(ValueError):
            found[:, columns] = _plain_numbers(chunk.part(np.s_[:, columns]), decimal, gaps)
        texts = chunk.part(left := np.isinf(found)).texts()
        parsed = {cell: _parse(cell, decimal, missing) for cell in set(texts)}
        found[left] = [parsed[cell] for cell in texts]
        gaps |= {cell for cell, value in parsed.items() if isnan(value)}
        is_plain &= ~np.isinf(found).any(axis=0)


def _plain_numbers(cells: Cells, decimal: str, gaps: Collection[str]) -> Array:
    """Raises ValueError if any cell is other than a plain number or a known gap."""
    text, mark = cells.packed(), _MARKS[decimal][0]
    # Among decimal commas, the point in 1.234 separates thousands, which pandas would not see.
    if text and b"\0" not in text and (mark == "." or b"." not in text):
        numbers = pd.read_csv(BytesIO(text), decimal=mark, na_values=gaps, **_ONE_COLUMN)[0]
        if numbers.dtype.kind in "fiu":  # asked for floats, pandas would take True for 1
            return numbers.to_numpy().reshape(cells.numbers.shape)
    raise ValueError


def _parse(cell: str, decimal: str, missing: Collection[str]) -> float:
    if _GRAMMARS[decimal].fullmatch(cell):
        return float(cell.translate(_PLAIN[decimal]))
    return nan if is_missing(cell) or cell in missing else inf
