"""Numbers and missing values, as people write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from io import StringIO
from math import inf, isfinite, nan

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, spans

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
_CHUNK_CELLS, _PROBED_CELLS = 1 << 15, 20_000


def is_number(cell: str) -> bool:
    return any(grammar.fullmatch(cell) for grammar in _GRAMMARS.values())


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_NUMBER


def resembles_number(cell: str) -> bool:
    return is_number(cell) or _DECORATED.fullmatch(cell) is not None


def find_decimal(cells: Array, separator: str | None) -> tuple[str, tuple[int, int] | None]:
    """The decimal mark, and the place of a cell such as 1,234 if nothing settles how to read it."""
    doubtful: dict[str, tuple[int, int]] = {}
    seen, commas = 0, False
    for rows in spans(len(cells), _CHUNK_CELLS // cells.shape[1]):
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
        if commas and seen > _PROBED_CELLS:
            break
    if commas:
        return "comma", None
    # Semicolons come from the lands where 1.234 is a thousand and more.
    return "point", doubtful.get(",") or (doubtful.get(".") if separator == ";" else None)


def to_numbers(cells: Array, decimal: str, missing: Collection[str]) -> Array:
    """The cells' values: NaN where one is missing, and infinity where it is not a number."""
    values = np.empty(cells.shape)
    words: dict[str, str] = {}  # cells seen so far that are no numbers, as nan or inf
    for rows in spans(len(cells), _CHUNK_CELLS // cells.shape[1]):
        chunk = cells[rows].ravel().tolist()
        try:
            numbers = _plain_numbers(
                list(map(words.get, chunk, chunk)) if words else chunk, decimal
            )
        except ValueError:
            parsed = {cell: _parse(cell, decimal, missing) for cell in set(chunk)}
            words |= {cell: str(value) for cell, value in parsed.items() if not isfinite(value)}
            numbers = np.array(list(map(parsed.get, chunk)))
        values[rows] = numbers.reshape(-1, cells.shape[1])
    for code in filter(is_number, missing):
        values[values == _parse(code, decimal, ())] = nan
    return values


def _plain_numbers(cells: list[str], decimal: str) -> Array:
    """Several times as fast as `_parse`, but raises ValueError at anything out of the ordinary."""
    text = "\n".join(cells)
    # float() would read 1_2 as 12, and 1.234 among decimal commas as little more than 1.
    if "_" in text or (decimal == "comma" and ("." in text or text.count("\n") >= len(cells))):
        raise ValueError
    text = text.replace(",", ".") if decimal == "comma" else text
    if len(cells) > _CHUNK_CELLS // 4 and _are_short(text):
        with suppress(ValueError):
            table = pd.read_csv(StringIO(text), header=None, dtype=float, skip_blank_lines=False)
            return table.to_numpy().reshape(len(cells))
    parts = text.split("\n") if decimal == "comma" else cells
    return np.fromiter(map(float, parts), float, len(cells))


def _are_short(text: str) -> bool:
    """pandas is faster than float(), and as exact up to 15 digits and for small exponents."""
    ends = np.flatnonzero(np.frombuffer(f"\n{text}\n".encode(), np.uint8) == ord("\n"))
    is_odd = any(sign in text for sign in 'E",') or re.search(r"e(?![-+]0\d\b)", text)
    return bool(np.diff(ends).max() <= 16) and not is_odd


def _parse(cell: str, decimal: str, missing: Collection[str]) -> float:
    if _GRAMMARS[decimal].fullmatch(cell):
        return float(cell.translate(_PLAIN[decimal]))
    return nan if is_missing(cell) or cell in missing else inf
