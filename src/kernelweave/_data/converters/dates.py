"""Columns of dates and times."""

import datetime
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import DATE, Converter, Notation, Unreadable
from kernelweave._data.converters.column import Cells, Column
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.written_dates import WrittenDate, is_nearly_date, parse_date

# What the training times said of their zone. Under UTC, a time reads the same with or without one.
NO_ZONE = "none"
UTC = "utc"
LOCAL_ZONES = "local"

_JUDGED_CELLS = 200
_NEAR_YEARS = 10
_FOUR_DIGITS = "Write the years with four digits"


@dataclass(frozen=True)
class Date(Converter):
    """Dates in one `order` of day and month, which is None until a cell has shown it.

    A year of two digits lies in the hundred from `century`, and is refused if that is None.
    `is_century_assumed` says that training wrote no year in full. Times with a zone become UTC.
    """

    kind = DATE
    order: str | None = None
    century: int | None = None
    is_century_assumed: bool = False
    zone: str | None = None

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "Date | None":
        if _stores_times(column):
            times = _stored_times(column.series).dropna()
            offsets = set(np.unique(_stored_offsets(times)).tolist()) if times.dt.tz else {None}
            century = _century_around(times.dt.year.unique().tolist())
            return cls(notation.missing, notation.date_order, century, zone=_zone(offsets))
        if len(column.objects) or not _mostly_dates(column, notation):
            return None
        dates = [date for date in _written(column, notation.missing) if date is not None]
        full_years = {date.year for date in dates if not date.is_short}
        short_years = {date.year for date in dates if date.is_short}
        return cls(
            notation.missing,
            order=notation.date_order or _shown_order(dates),
            century=_century_around(full_years) if full_years else _past_century(short_years),
            is_century_assumed=not full_years,
            zone=_zone({date.offset for date in dates}),
        )

    @property
    def notation(self) -> Notation:
        return Notation(self.missing, date_order=self.order)

    def with_notation(self, notation: Notation) -> Self:
        return replace(self, missing=notation.missing, order=notation.date_order)

    def read(self, column: Column) -> Cells:
        times = self._from_stored(column) if _stores_times(column) else self._from_cells(column)
        if self.is_century_assumed and self.century is not None:
            start = np.datetime64(self.century - 1970, "Y")
            is_outside = (times < start) | (times >= start + np.timedelta64(100, "Y"))
            fault = f"but training's years of two digits were taken to be from {self.century} on"
            _refuse(is_outside, fault, f"{_FOUR_DIGITS} in training, and fit again")
        return pd.DatetimeIndex(times, tz="UTC").array if self.zone == LOCAL_ZONES else times

    def _from_stored(self, column: Column) -> Array:
        if isinstance(column.dtype, np.dtype):
            times = np.asarray(column.values)
        else:
            stored = _stored_times(column.series)
            if stored.dt.tz is not None:
                self._check_zones(has_none=np.False_, is_local=np.abs(_stored_offsets(stored)) > 0)
                return stored.dt.tz_convert(None).dt.as_unit("us").to_numpy()
            times = stored.to_numpy()
        self._check_zones(has_none=~np.isnat(times), is_local=np.False_)
        return times.astype("datetime64[us]")

    def _from_cells(self, column: Column) -> Array:
        written = _written(column, self.missing)

        def rows_where(test: Callable[[WrittenDate], bool]) -> Array:
            passed = [date is not None and test(date) for date in written]
            return column.spread(np.array(passed))

        order = self.order or _shown_order([date for date in written if date])
        if order is None:
            is_unclear = rows_where(lambda date: date.needs_order)
            fault = "which leaves the order of day and month unclear"
        else:
            is_unclear = rows_where(lambda date: date.shown_order not in (None, order))
            fault = f"but the order of day and month is {order}"
        if is_unclear.any():
            raise Unreadable(np.flatnonzero(is_unclear), fault, "date_order")
        if self.century is None:
            _refuse(
                rows_where(lambda date: date.is_short), "whose century is unclear", _FOUR_DIGITS
            )
        times = [date and date.in_utc(order, self.century or 0) for date in written]
        pairs = zip(column.cells, times, strict=True)
        unread = [cell for cell, time in pairs if not (time or is_missing(cell, self.missing))]
        if unread:
            fault = "where a date is expected, such as 2021-03-04"
            raise Unreadable(column.rows_with(unread), fault, "missing")
        self._check_zones(
            has_none=rows_where(lambda date: date.offset is None),
            is_local=rows_where(lambda date: bool(date.offset)),
        )
        return column.spread(np.array(times, "datetime64[us]"))

    def _check_zones(self, has_none: Array | np.bool_, is_local: Array | np.bool_) -> None:
        """A time without a zone could be on the local clock or in UTC, which are hours apart."""
        if self.zone == LOCAL_ZONES:
            fault = "which has no time zone, where the times in training had one"
            _refuse(has_none, fault, "Add it, as in 2021-03-04 09:00+01:00")
        elif self.zone == NO_ZONE:
            fault = "which has a time zone, where the times in training had none"
            _refuse(is_local, fault, "Give the times on training's clock, without a zone")


def _refuse(is_faulty: Array | np.bool_, fault: str, remedy: str) -> None:
    if is_faulty.any():
        raise Unreadable(np.flatnonzero(is_faulty), fault, remedy=remedy)


def _stores_times(column: Column) -> bool:
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def _stored_times(series: pd.Series) -> pd.Series:
    series = series.reset_index(drop=True)
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if isinstance(series.dtype, pd.ArrowDtype):
        return pd.to_datetime(series.astype(object))
    return series


def _stored_offsets(times: pd.Series) -> Array:
    """The seconds by which times with a zone are ahead of UTC."""
    return (times.dt.tz_localize(None) - times.dt.tz_convert(None)).dt.total_seconds().to_numpy()


def _written(column: Column, missing: Collection[str]) -> list[WrittenDate | None]:
    """The date in each of the distinct cells."""
    return [None if cell in missing else parse_date(str(cell)) for cell in column.cells]


def _mostly_dates(column: Column, notation: Notation) -> bool:
    """Dates that cannot be read count too, and so are refused, unless they recur as levels."""
    filled = column.filled(lambda cell: is_missing(cell, notation.missing))
    cells = [str(cell) for cell in list(filled)[:_JUDGED_CELLS]]
    may_be_levels = len(filled) <= _JUDGED_CELLS / 5 and 2 * len(filled) <= sum(filled.values())
    dates = [
        cell for cell in cells if parse_date(cell) or (is_nearly_date(cell) and not may_be_levels)
    ]
    return 2 * len(dates) > len(cells)


def _shown_order(dates: list[WrittenDate]) -> str | None:
    orders = {date.shown_order for date in dates} - {None}
    # In 21-03-04 the year may come first. The field with the most values is then the last.
    firsts = {date.day for date in dates if date.is_short and not date.is_ordered}
    lasts = {date.year for date in dates if date.is_short and not date.is_ordered}
    if len(lasts) > max(12, 2 * len(firsts)) and max(lasts) <= 31:
        return None
    return orders.pop() if len(orders) == 1 else None


def _zone(offsets: Collection[float | None]) -> str:
    if any(offsets):
        return LOCAL_ZONES
    return UTC if 0 in offsets else NO_ZONE


def _century_around(years: Collection[int]) -> int | None:
    """The first of the hundred years that have these in their middle, if they fit."""
    if not years or max(years) - min(years) >= 100:
        return None
    return (min(years) + max(years) - 98) // 2


def _past_century(short_years: Collection[int]) -> int | None:
    """Years of two digits are taken to be past, unless they run on across the present."""
    present = datetime.date.today().year
    years = [present - (present - year) % 100 for year in short_years]
    if years and max(years) - min(years) >= 100 - _NEAR_YEARS:
        return None
    return _century_around(years)
