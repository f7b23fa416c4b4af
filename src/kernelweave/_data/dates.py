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


def to_dates(cells: list[str], order: str | None) -> pd.Series:
    """NaT where a cell is no date. Times with a zone become UTC."""
    dates = pd.Series([cell if is_date(cell) else None for cell in cells], dtype=object)
    if order == "day-first":  # pandas' option for this would also swap them after a year
        dates = dates.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.]", r"\2/\1/", regex=True)
    return pd.to_datetime(dates, errors="coerce", format="mixed", utc=True).dt.tz_localize(None)
