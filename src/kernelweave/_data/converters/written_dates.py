"""Dates and times as people write them, taken apart but not yet interpreted."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:size]: k for k, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
_ANY_MONTH = "|".join(_MONTH_NUMBERS)
_MONTH = rf"(?P<name>{_ANY_MONTH})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_RECENT = r"(?P<year>(?:19|20)\d\d)"
_DAYS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)[.日일]?",
        # The lookahead keeps out version numbers such as 1.2.10.
        r"(?!\d\.\d\d?\.\d\d$)"
        rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}",
        rf"{_DAY}(?: of)?[-./ ]*{_MONTH}[-.,/ ]*{_YEAR}",
        rf"{_MONTH}[-/ ]*{_DAY}[-,/ ]+{_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
        rf"{_RECENT}[-/年](?P<month>0[1-9]|1[0-2]|\d(?=月))月?",
        rf"(?P<month>0?[1-9]|1[0-2])[-/]{_RECENT}",
        rf"{_MONTH}[-,/ ]*{_RECENT}",
        rf"{_RECENT}[-/ ]{_MONTH}",
        rf"{_RECENT}[- ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]{_RECENT}",
    )
]
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)")
_TIME = re.compile(
    r"(?:(?<=\d)[t:]|[ ,]+(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d[.,]?\d*))?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?: ?(?P<utc>z|utc|gmt)\b)?(?: ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
# Dates in another language, in a zone known by its name, with a time or a weekday that we cannot
# read, or without a whole year or day.
_NEARLY = re.compile(
    r"\d\d?\.? (?:de )?[^\W\d]{3,}\.?,? (?:de )?(?:19|20)\d\d|(?:19|20)\d\d(?:-?w\d\d|m\d\d$)"
    r"|[0-3]?\d-[^\W\d_]{3,5}(?:\.-\d\d|\.?-(?:19|20)\d\d)$"
    rf"|{_MONTH}[- ']+\d\d?$|\d\d?[- ](?:{_ANY_MONTH})$"
    r"|\d+[-/.年]\d+[-/.月]\d+日?(?:[t ,]+\d| ?[(（]\w+[)）]$)|(?:19|20)\d\d:?\d\d:?\d\d \d\d:"
    rf"|(?:{_ANY_MONTH}) +\d\d? (?:\d{{4}} )?\d\d:\d\d|\d\d?-(?:{_ANY_MONTH})-\d+ \d\d?[.:]\d\d"
)
_LONGEST = 70  # characters


@dataclass(slots=True)
class WrittenDate:
    """The parts of a date. Unless `is_ordered`, its `day` and `month` might be the other way round.

    They are then as if the day came first. `offset` is the minutes ahead of UTC, in a zone.
    """

    year: int
    is_short: bool  # the year has two digits
    month: int
    day: int
    is_ordered: bool
    seconds: float = 0.0
    offset: int | None = None

    @property
    def shown_order(self) -> str | None:
        if self.is_ordered or max(self.day, self.month) <= 12:
            return None
        return DAY_FIRST if self.day > 12 else MONTH_FIRST

    @property
    def needs_order(self) -> bool:
        return not self.is_ordered and self.day != self.month

    def in_utc(self, order: str | None, first_year: int) -> datetime | None:
        """None if there is no such day. A short year lies in the hundred from `first_year`."""
        year = self.year
        if self.is_short:
            year = first_year + (year - first_year) % 100
        since_midnight = timedelta(minutes=-(self.offset or 0), seconds=self.seconds)
        try:
            if order == MONTH_FIRST and not self.is_ordered:
                return datetime(year, month=self.day, day=self.month) + since_midnight
            return datetime(year, self.month, self.day) + since_midnight
        except (ValueError, OverflowError):
            return None


def parse_date(cell: str) -> WrittenDate | None:
    if len(cell) > _LONGEST:
        return None
    text = _COMPACT.sub(r"\1-\2-\3 \4:\5:\6", _WEEKDAY.sub("", cell.lower()))
    time = _TIME.search(text)
    if time:
        text = text[: time.start()] + text[time.end() :]
    day = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if day is None:
        return None
    date = _from_day(day.groupdict())
    return _with_time(date, time) if time else date


def is_date(cell: str) -> bool:
    return parse_date(cell) is not None


def is_nearly_date(cell: str) -> bool:
    return len(cell) <= _LONGEST and _NEARLY.match(_WEEKDAY.sub("", cell.lower())) is not None


def _from_day(parts: dict[str, str]) -> WrittenDate:
    if "name" in parts:
        month = _MONTH_NUMBERS[parts["name"]]
    elif "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    else:
        month = int(parts.get("month") or parts["second"])
    return WrittenDate(
        year=int(parts["year"]),
        is_short=len(parts["year"]) == 2,
        month=month,
        day=int(parts.get("day") or parts.get("first") or 1),
        is_ordered="first" not in parts,
    )


def _with_time(date: WrittenDate, time: re.Match[str]) -> WrittenDate | None:
    hour = int(time["hour"])
    minute = int(time["minute"])
    second = float((time["second"] or "0").replace(",", "."))
    if hour > (12 if time["half"] else 24) or minute > 59 or second >= 61:
        return None
    if time["half"]:
        hour = hour % 12 + (12 if time["half"] == "p" else 0)
    date.seconds = 3600 * hour + 60 * minute + second
    if time["sign"]:
        minutes = 60 * int(time["hours"]) + int(time["minutes"] or 0)
        date.offset = minutes if time["sign"] == "+" else -minutes
    elif time["utc"]:
        date.offset = 0
    return date
