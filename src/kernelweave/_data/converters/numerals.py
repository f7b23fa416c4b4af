"""Numbers as people write them: with either decimal mark, and with a currency or a unit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

MARKS = {"point": ".", "comma": ","}
_THOUSANDS = {"point": ",", "comma": "."}
_SPACES = "' \u2019\u00a0\u202f"


def _grammar(decimal: str) -> re.Pattern[str]:
    mark = f"[{MARKS[decimal]}]"
    group = f"[{_THOUSANDS[decimal]}{_SPACES}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}" if decimal == "point" else grouped
    digits = rf"(?:\d+|{grouped}|{in_lakhs})(?:{mark}\d*)?|{mark}\d+"
    return re.compile(rf"[-+−]?(?:{digits})(?:[eE][-+−]?\d+)?")


_GRAMMARS = {decimal: _grammar(decimal) for decimal in MARKS}
_PLAIN = {
    decimal: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(_THOUSANDS[decimal] + _SPACES))
    for decimal, mark in MARKS.items()
}
_CURRENCY = (
    r"(?:[A-Z]{1,2} ?)?[$¢-¥\u20a0-\u20c0＄￠-￦]|(?:Rs|Rp|[Kk]r|Fr)\.?|RM(?= |\d+[.,])"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
    # Without a space, these could open a code.
    r"|(?:AED|ARS|BRL|CZK|DKK|HKD|HUF|IDR|ILS|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RUB|SAR"
    r"|SEK|SGD|THB|TRY|TWD|VND|ZAR)(?= )"
)
_WORD = r"[^\W\d_][\w/.]{0,13}"
_MEASURE = rf"(?:(?:sq|cu|fl|square|cubic)\.? )?{_WORD}(?: old| per {_WORD})?"
# Without a space a capital is part of a code, as in seat 12A, unless it is a multiplier.
_UNIT = (
    rf"\s?(?:[%‰]|°\w?|{_CURRENCY})|\s{_MEASURE}|[a-zµ][a-zA-Z/]{{0,5}}|[KMB]|[KMGT]B"
    r"|/[a-z]{1,5}|[円元원岁歳]"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[-+−]?)(?:(?P<currency>{_CURRENCY})\s?)?"
    rf"(?P<digits>[-+−]?[.,]?\d(?:[\d.,{_SPACES}]*\d)?)(?P<unit>{_UNIT})?"
)
_DURATION = re.compile(
    r"(?:(-?\d+) days?,? ?\+?)?"
    r"(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?:\s?(?i:([ap])\.?m\.?))?)?"
)
_INEXACT = re.compile(r"(?i)[<>≤≥~(=]* ?(?:[-+−]?inf(?:inity)?|(.*?\d.*?))[)*+-]?")
# Such as 2h 30m or 1.5V, which are measurements, although we cannot read them.
_UNREAD = re.compile(r"\d+ ?[a-z]{1,7}(?:,? \d+ ?[a-z]{1,7}){1,2}|-?\d+\.\d+[A-Z][A-Za-z]{0,2}")
_CODES = re.compile(r"([1-9]\d*),(?!\1$)[1-9]\d*|0,[1-9]|0\d+,\d+")
_LONGEST = 40  # characters
_CELLS_TO_BE_SURE = 20_000

PERCENT = "%"
DAYS = "days"


def is_number(cell: str) -> bool:
    """Whether a cell is a plain number, under either decimal mark."""
    return any(grammar.fullmatch(cell) for grammar in _GRAMMARS.values())


def is_fraction(cell: str) -> bool:
    return is_number(cell) and re.search(r"[.,]\d*[1-9]", cell) is not None


def is_padded(cell: str) -> bool:
    """Whether a cell is a whole number with a leading zero, as codes are."""
    return len(cell) > 1 and cell[0] == "0" and cell.isdigit()


def parse_number(cell: str, decimal: str) -> float | None:
    if not _GRAMMARS[decimal].fullmatch(cell):
        return None
    return float(cell.translate(_PLAIN[decimal]))


@dataclass(frozen=True)
class Amount:
    """A cell taken apart: the digits of its number, with their sign, and its unit or ""."""

    digits: str
    unit: str


def split_amount(cell: str) -> Amount | None:
    """A number, an amount such as -$1,349.31, 12% or 5 mg, or a duration, which is in days."""
    if is_number(cell):
        return Amount(cell, "")
    if len(cell) > _LONGEST:
        return None
    duration = _DURATION.fullmatch(cell)
    if cell and duration:
        # Beside 1:02:10, the cell 59:30 would be minutes, so the two must not be mixed.
        return Amount("", "h:mm" if duration[2] and not (duration[4] or duration[5]) else DAYS)
    is_debit = cell.startswith("(") and cell.endswith(")")  # as accountants write it
    match = _AMOUNT.fullmatch(cell[1:-1] if is_debit else cell)
    if match is None:
        return None
    unit = (match["currency"] or "") + (match["unit"] or "").strip()
    digits = ("-" if is_debit else "") + match["sign"] + match["digits"]
    return Amount(digits, unit) if unit and is_number(digits) else None


def parse_duration(cell: str) -> float | None:
    """In days, as a spreadsheet holds a duration or a time of day."""
    match = _DURATION.fullmatch(cell)
    if match is None:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[:4])
    if match[5]:
        if hours > 12:
            return None
        hours = hours % 12 + (12 if match[5] in "pP" else 0)
    return days + (3600 * hours + 60 * minutes + seconds) / 86_400


def resembles_number(cell: str) -> bool:
    """Whether a cell is an amount, or one with a qualifier, such as <0.1, 3+ or inf."""
    if split_amount(cell) or _UNREAD.fullmatch(cell):
        return True
    inexact = _INEXACT.fullmatch(cell) if len(cell) <= _LONGEST else None
    return inexact is not None and (inexact[1] is None or split_amount(inexact[1]) is not None)


@dataclass(frozen=True)
class Marks:
    """What some cells tell of their decimal mark.

    `shown` is the mark if they prove it. Otherwise `likely` is the one that their source suggests,
    unless a cell is `doubtful`. All are None if no cell has a mark.
    """

    shown: str | None = None
    likely: str | None = None
    doubtful: str | None = None

    @property
    def decimal(self) -> str | None:
        return self.shown or self.likely


def find_marks(cells: Iterable[str], separator: str | None) -> Marks:
    """`separator` is that of the cells' file, if they come from text."""
    n_commas = 0
    likely = None
    doubtful = None
    for cell in cells:
        amount = split_amount(cell) if "." in cell or "," in cell else None
        if amount is None or not amount.digits:
            continue
        as_point, as_comma = (grammar.fullmatch(amount.digits) for grammar in _GRAMMARS.values())
        if as_point and not as_comma:
            return Marks(shown="point")
        # Where commas also separate, "1,3" may be a list of the codes 1 and 3.
        may_be_codes = separator in (",", None) and _CODES.fullmatch(cell)
        if not as_point and not may_be_codes:
            n_commas += 1
            if n_commas > _CELLS_TO_BE_SURE:
                break
        elif _suggests_point(amount, separator):
            likely = "point"
        else:
            doubtful = doubtful or cell
    if n_commas:
        return Marks(shown="comma")
    return Marks(doubtful=doubtful) if doubtful else Marks(likely=likely)


def _suggests_point(amount: Amount, separator: str | None) -> bool:
    """For 1.234 or 1,234. Semicolons are usual where a point separates thousands."""
    if "," in amount.digits:
        return amount.unit in ("$", "£") and parse_number(amount.digits, "point") is not None
    return separator != ";"
