"""Dates, as people write them."""

import re

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# The lookahead keeps out version numbers such as 1.2.10.
_YEAR_LAST = r"(?!\d\.\d\d?\.\d\d$)(\d\d?)[-/.](\d\d?)[-/.](?:\d\d){1,2}\b"
_DATE = re.compile(
    rf"(?i)(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_YEAR_LAST}|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[T ,]+\d\d?:\d\d[\d:.]* ?(?:[ap]m|z|utc|[-+][\d:]+)?)?"
)


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def date_orders(cells: list[str]) -> dict[str | None, str]:
    """A cell that shows each order of day and month, and under None one that allows both."""
    found: dict[str | None, str] = {}
    for match in filter(None, map(re.compile(_YEAR_LAST).match, cells)):
        if (first := int(match[1])) != (second := int(match[2])):
            order = "day-first" if first > 12 else "month-first" if second > 12 else None
            found.setdefault(order, match.string)
    return found


def to_dates(cells: pd.Series, order: str | None) -> pd.Series:
    """NaT where a cell is no date. Times with a zone become UTC."""
    cells = cells.where(cells.map(is_date, na_action="ignore").eq(True))
    # Told that days come first, pandas would also swap the day and month after a year.
    late = cells.str.match(_YEAR_LAST, na=False) & (order == "day-first")
    parts = (
        pd.to_datetime(part, errors="coerce", format="mixed", dayfirst=bool(first), utc=True)
        for first, part in cells.groupby(late)
    )
    return pd.concat(parts).reindex(cells.index).dt.tz_localize(None)
