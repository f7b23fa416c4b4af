"""The ways in which people and programs write "missing"."""

import re
from collections.abc import Collection

from kernelweave._data.converters.column import Cell

# What pandas.read_csv takes for a gap, by default.
READ_AS_GAPS = {"NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "None", "<NA>", "#N/A", "#NA"}

_AMONG_WORDS = {"", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#na", "<na>", "missing"}
_AMONG_WORDS |= {"?", ".", "-", "--", "'--"}
# Among words these may be categories, such as no treatment.
_AMONG_NUMBERS = _AMONG_WORDS | {"none", "nil", "–", "—", "nd", "n.d.", "n/d", "-nan", "unknown"}
_AMONG_NUMBERS |= {"#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?", "#nv", "nat"}
_IN_BRACKETS = _AMONG_NUMBERS | {"pending", "discrepancy", "blank", "empty", "no data"}
_BRACKETED = re.compile(r"[\[(<]([a-z][a-z /.]+)[\])>]")


def is_missing(cell: Cell, stated: Collection[str] = (), among_words: bool = False) -> bool:
    """Whether a cell is a usual spelling of a gap, or one that the user has `stated`."""
    if not isinstance(cell, str):
        return str(cell) in stated
    if cell in stated:
        return True
    folded = cell.casefold()
    bracketed = _BRACKETED.fullmatch(folded)
    if bracketed:
        return bracketed[1] in _IN_BRACKETS or bracketed[1].startswith("not ")
    return folded in (_AMONG_WORDS if among_words else _AMONG_NUMBERS)
