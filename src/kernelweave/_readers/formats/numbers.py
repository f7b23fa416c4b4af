"""Numbers and missing values, as people write them."""

import re
from collections.abc import Collection
from csv import QUOTE_NONE
from io import BytesIO
from math import inf, isnan, nan
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, spans
from kernelweave._readers.formats.grid import END, Cells

MISSING_TEXT = {"", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "missing", ".", "--"}
# Among words these may be categories, such as no treatment or a negative test.
_MISSING_NUMBER = MISSING_TEXT | {"none", "nil", "-", "–", "—", "nd", "n.d.", "n/d", "-nan"}
_MISSING_NUMBER |= {"#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?", "#nv", "unknown"}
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
_FEW_CELLS = 2_000  # below this, calling pandas costs more than it saves
# Before 3.1, pandas rounds the last digit exactly only with an option that 3.1 deprecates.
_ROUNDS_EXACTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT: dict[str, Any] = {} if _ROUNDS_EXACTLY else {"float_precision": "round_trip"}


def is_number(cell: str) -> bool:
    return any(grammar.fullmatch(cell) for grammar in _GRAMMARS.values())


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_NUMBER


def resembles_number(cell: str) -> bool:
    return is_number(cell) or _DECORATED.fullmatch(cell) is not None


def find_decimal(cells: Cells, separator: str | None) -> tuple[str, tuple[int, int] | None]:
    """The decimal mark, and the place of a cell such as 1,234 if nothing settles how to read it."""
    doubtful: dict[str, tuple[int, int]] = {}
    seen, commas = 0, False
    for rows in spans(len(cells), _SAMPLED_CELLS // cells.shape[1]):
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
    values = np.empty(cells.shape)
    if cells.is_turned:
        _fill(values.T, cells.turned(), decimal, missing)
    else:
        _fill(values, cells, decimal, missing)
    for code in filter(is_number, missing):
        values[values == _parse(code, decimal, ())] = nan
    return values


def _fill(values: Array, cells: Cells, decimal: str, missing: Collection[str]) -> None:
    """Parse in chunks. Columns of words and spellings of "missing" are remembered, so that later
    chunks can take the fast path through pandas.
    """
    gaps, has_words = {"", "NA"}, np.zeros(cells.shape[1], bool)
    for rows in spans(len(cells), _CHUNK_CELLS // cells.shape[1]):
        chunk = cells.part(rows)
        columns = np.flatnonzero(~has_words) if has_words.any() else slice(None)
        numbers = _plain_numbers(chunk.part(np.s_[:, columns]), decimal, gaps)
        if numbers is not None:
            values[rows, columns] = numbers
        left = np.flatnonzero(has_words | (numbers is None))
        texts = chunk.part(np.s_[:, left]).texts()
        parsed = {cell: _parse(cell, decimal, missing) for cell in set(texts)}
        numbers = np.array(list(map(parsed.get, texts))).reshape(len(chunk), len(left))
        values[rows, left] = numbers
        gaps |= {cell for cell, value in parsed.items() if isnan(value)}
        has_words[left] = np.isinf(numbers).any(axis=0)


def _plain_numbers(cells: Cells, decimal: str, gaps: Collection[str]) -> Array | None:
    """The fast path. It returns None if any cell is other than a plain number or a known gap."""
    if cells.numbers.size < _FEW_CELLS:
        return None
    text = cells.packed()
    # Among decimal commas, the point in 1.234 separates thousands, which pandas would not see.
    if b"\0" in text or (decimal == "comma" and b"." in text):
        return None
    try:
        table = pd.read_csv(
            BytesIO(text),
            header=None,
            names=["value"],
            sep="\0",
            lineterminator=END,
            quoting=QUOTE_NONE,
            skipinitialspace=True,
            skip_blank_lines=False,
            decimal=_MARKS[decimal][0],
            na_values=gaps,
            keep_default_na=False,
            low_memory=False,
            **_EXACT,
        )
    except ValueError:
        return None
    # Asked for floats, pandas would take True for 1.
    numbers = table["value"].to_numpy()
    is_complete = numbers.dtype.kind in "fiu" and numbers.size == cells.numbers.size
    return numbers.reshape(cells.shape) if is_complete else None


def _parse(cell: str, decimal: str, missing: Collection[str]) -> float:
    if _GRAMMARS[decimal].fullmatch(cell):
        return float(cell.translate(_PLAIN[decimal]))
    return nan if is_missing(cell) or cell in missing else inf
