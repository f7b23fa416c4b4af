"""Columns that are not all numbers: what kind each is, and a table that holds them as they are."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from kernelweave._arrays import Array, Index, Table
from kernelweave._checks import listing
from kernelweave._data.dates import date_orders, is_date, to_dates

NUMBER, CATEGORY, DATE, TEXT, VECTOR = KINDS = "number", "category", "date", "text", "vector"
MOST_CATEGORIES = 40  # more strings than these tend to share words, which text makes use of
_FEWEST_NUMBERS = 10  # fewer, beside words, are grades such as 1, 2 and 3+
_DAY = pd.Timedelta(days=1)


@dataclass
class Records:
    """A view's columns: floats, strings, dates or arrays by their `kinds`, with NaN for gaps."""

    frame: pd.DataFrame
    kinds: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, kinds: list[str], date_order: str | None) -> Self:
        """`date_order` is that of training, for dates written as text that do not show theirs."""
        if not len(frame):
            raise ValueError("X has no rows.")
        columns = {}
        for k, ((name, column), kind) in enumerate(zip(frame.items(), kinds, strict=True)):
            try:
                columns[k] = _converted(column.reset_index(drop=True), kind, date_order)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Cannot read a {kind} from column {name!r}: {error}") from None
        return cls(pd.DataFrame(columns).set_axis(frame.columns, axis=1), kinds)

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    @property
    def nbytes(self) -> int:
        return int(self.frame.memory_usage(deep=True).sum())

    @property
    def present(self) -> Array:
        return self.frame.notna().any(axis=1).to_numpy()

    def __getitem__(self, rows: Index) -> Self:
        return type(self)(self.frame.iloc[rows], self.kinds)


def as_numbers(table: Table) -> Table:
    """Any table with a number for each cell, which is equal for equal cells."""

    def numbers(column: pd.Series, kind: str) -> Array:
        if kind == NUMBER:
            return column.to_numpy()
        if kind == VECTOR:
            column = column.map(lambda vector: vector.tobytes().hex(), na_action="ignore")
        cells = column.to_numpy() if kind == DATE else column.to_numpy(object)
        return pd.util.hash_array(cells) / 2.0**64

    if not isinstance(table, Records):
        return table
    columns = zip(table.frame.items(), table.kinds, strict=True)
    return np.column_stack([numbers(column, kind) for (_, column), kind in columns])


def kind_of(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if types.is_numeric_dtype(column) or column.dtype.kind in "bm":
        return NUMBER
    known = column.dropna().astype(object)
    # A fold may hold no value of a rare column, whose type then says what other rows will bring.
    if column.dtype.kind == "M":
        return DATE
    if not len(known) and isinstance(column.dtype, pd.StringDtype):
        return CATEGORY
    if types.infer_dtype(known) in ("date", "datetime", "datetime64", "period"):
        return DATE
    if len(known) and isinstance(known.iloc[0], list | tuple | np.ndarray):
        return VECTOR
    with suppress(TypeError, ValueError):
        if types.is_object_dtype(column) or not len(known):
            known.to_numpy(np.float64)
            return NUMBER
    distinct = known.astype(str).unique()
    numbers = pd.to_numeric(pd.Series(distinct, dtype=object), errors="coerce")
    if numbers.notna().all() and ((numbers % 1).any() or not _are_codes(distinct)):
        return NUMBER
    if len(numbers) > (count := numbers.count()) >= max(_FEWEST_NUMBERS, 0.8 * len(numbers)):
        raise ValueError(
            f"Column {column.name!r} holds {listing(distinct[numbers.isna()])} among {count:,} "
            "different numbers. Write NaN for a gap, or give the column the type 'category'."
        )
    if 2 * sum(map(is_date, distinct[:100])) > len(distinct[:100]):
        return DATE
    if len(distinct) > MOST_CATEGORIES:
        return TEXT
    is_prose = np.mean([len(text.split()) for text in distinct]) >= 3
    return TEXT if is_prose and 2 * len(distinct) > len(known) else CATEGORY


def _are_codes(digits: Array) -> bool:
    """Grades are few, and postcodes are long and of one length, or start with 0."""
    lengths = set(map(len, digits))
    is_padded = any(len(code) > 1 and code[0] == "0" for code in digits)
    return len(digits) < _FEWEST_NUMBERS or is_padded or (len(lengths) == 1 and min(lengths) > 4)


def written_order(columns: list[pd.Series]) -> str | None:
    """The one order of day and month that the dates among these, written as text, show."""
    cells = [cell for column in columns for cell in column.unique() if isinstance(cell, str)]
    orders = date_orders(cells).keys() - {None}
    return orders.pop() if len(orders) == 1 else None


def as_floats(column: pd.Series) -> Array:
    """Durations become days."""
    if column.dtype.kind == "M":
        raise ValueError("it holds dates")
    column = column / _DAY if column.dtype.kind == "m" else column
    return column.to_numpy(np.float64, na_value=np.nan)


def _converted(column: pd.Series, kind: str, date_order: str | None) -> pd.Series:
    if kind == NUMBER:
        if np.isinf(values := as_floats(column)).any():
            raise ValueError("it holds infinity")
        return pd.Series(values)
    if kind == DATE:
        return _dates(column, date_order).astype("datetime64[us]")
    convert: Any = _vector if kind == VECTOR else _words
    cells = (
        np.nan if gap else convert(cell) for cell, gap in zip(column, column.isna(), strict=True)
    )
    return pd.Series(np.fromiter(cells, object, len(column)), dtype=object)


def _words(cell: Any) -> str | float:
    """As a file would give it: blank text is a gap. A gap also turns a column of whole numbers into
    floats, which must stay the same categories.
    """
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip().replace("\r\n", "\n") or np.nan


def _vector(cell: Any) -> Array:
    if isinstance(cell, str):  # as a CSV file holds it
        cell = cell.strip("[] ").replace(",", " ").split()
    if (vector := np.asarray(cell, np.float64)).ndim != 1 or np.isinf(vector).any():
        raise ValueError(f"{cell!r:.40} is not a list of finite numbers")
    return vector


def _dates(column: pd.Series, date_order: str | None) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    codes, distinct = pd.factorize(column.astype(object))
    cells = [str(cell).strip() for cell in distinct]
    found = date_orders(cells)
    order, *others = sorted(found.keys() - {None}, key=str) or [date_order]
    if found and (others or order is None or (None in found and date_order not in (None, order))):
        raise ValueError(
            f"{listing(found.values())} leaves the order of day and month unclear. Convert the "
            "column with pandas.to_datetime and its format"
        )
    dates = to_dates(cells, order)
    if wrong := [cell for cell, gap in zip(cells, dates.isna(), strict=True) if gap and cell]:
        raise ValueError(f"it holds {listing(wrong)}")
    return dates.reindex(codes).reset_index(drop=True)
