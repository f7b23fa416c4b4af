"""Numbers and missing values, as people write them."""

import re
from collections.abc import Collection
from contextlib import suppress
from math import inf, nan

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._readers.formats.grid import Cells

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
    for rows in spans(len(cells), _SAMPLED_CELLS // cells.words.shape[1]):
        chunk = cells.words[rows]
        marked = (np.strings.find(chunk, ".") >= 0) | (np.strings.find(chunk, ",") >= 0)
        for (row, column), cell in zip(np.argwhere(marked), chunk[marked].tolist(), strict=True):
            point, comma = (grammar.fullmatch(cell.strip()) for grammar in _GRAMMARS.values())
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
    values = np.array(cells.values, order="C")
    for columns in spans(values.shape[1], _CHUNK_CELLS // len(values)):
        chunk = values[:, columns]
        if (unread := np.isinf(chunk)).any():
            chunk[unread] = _parse_all(cells.words[:, columns][unread], decimal, missing)
    for code in filter(is_number, missing):
        values[values == _parse(code, decimal, ())] = nan
    return values


def _parse_all(cells: Array, decimal: str, missing: Collection[str]) -> Array:
    """NumPy converts the cells that start as plain numbers do, unless one of them is none."""
    values, left = np.empty(len(cells)), np.ones(len(cells), bool)
    plain = (cells >= "-.") & (cells < ":") & (cells != ".")
    # NumPy would accept 1_000, and would not see that 1.234 among decimal commas has thousands.
    for mark in "_" if decimal == "point" else "_.":
        plain &= np.strings.find(cells, mark) < 0
    with suppress(ValueError):
        numbers = cells[plain] if decimal == "point" else np.strings.replace(cells[plain], ",", ".")
        values[plain], left = numbers.astype(float), ~plain
    texts = cells[left].tolist()
    parsed = {cell: _parse(cell.strip(), decimal, missing) for cell in set(texts)}
    values[left] = [parsed[cell] for cell in texts]
    return values


def _parse(cell: str, decimal: str, missing: Collection[str]) -> float:
    if _GRAMMARS[decimal].fullmatch(cell):
        return float(cell.translate(_PLAIN[decimal]))
    return nan if is_missing(cell) or cell in missing else inf
