"""Times and events, as a survival model receives them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.frames import as_pandas

_EVENT_WORDS = {"dead", "deceased", "died", "death", "event", "relapse", "recurred", "progressed"}
_CENSORED_WORDS = {"alive", "living", "censored", "censor"}
_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}
_ENTRY = re.compile(r"entry|enter|start|begin|trunc|^(t|time)_?0$|^left$", re.IGNORECASE)
_OPPOSITE_NAME = re.compile(r"censor|cnsr|alive|living|survived", re.IGNORECASE)


def is_survival(y: Any) -> bool:
    names = getattr(getattr(y, "dtype", None), "names", None)
    columns = {str(name).lower() for name in getattr(as_pandas(y), "columns", ())}
    return len(names or ()) == 2 or {"time", "event"} <= columns


def time_and_event(y: Any) -> tuple[pd.Series, pd.Series]:
    if not is_survival(y):
        raise ValueError(
            "y must be a frame with the columns 'time' and 'event', or a structured array of an "
            "event and a time, as in scikit-survival."
        )
    columns = {str(name).lower(): column for name, column in pd.DataFrame(y).items()}
    entry = next(filter(_ENTRY.search, columns), None)
    if entry is not None and len(columns) > 2:
        raise ValueError(
            f"y has the column {entry!r}, but delayed entry is not supported, and ignoring it "
            "would bias the model. Count each time from the row's own entry, and give only 'time' "
            "and 'event'."
        )
    if {"time", "event"} <= columns.keys():
        return columns["time"], columns["event"]
    event, time = columns.values()
    is_swapped = time.dtype == bool or str(event.name).lower() == "time" or time.name == "event"
    return (event, time) if is_swapped else (time, event)


def read_times(column: pd.Series) -> Array:
    """Durations become days."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    times = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_valid = np.isfinite(times) & (times >= 0)
    wrong = column if column.dtype.kind in "bM" else column[~is_valid]
    if len(wrong):
        raise ValueError(
            f"The times in {column.name!r} must be numbers from 0, but it holds "
            f"{listing(wrong.unique())}. Give the time from entry, and drop rows that have none."
        )
    return times


def read_events(column: pd.Series) -> Array:
    codes, distinct = pd.factorize(column)
    if (codes < 0).any():
        raise ValueError(f"{column.name!r} is missing in row {codes.argmin()}. Drop such rows.")
    words = [str(value).strip().lower().removesuffix(".0") for value in distinct]
    known = _FLAGS | dict.fromkeys(_EVENT_WORDS, 1) | dict.fromkeys(_CENSORED_WORDS, 0)
    # cBioPortal writes 1:DECEASED and 0:LIVING.
    flags = [known.get(word[0] if word[:2] in ("0:", "1:") else word) for word in words]
    is_opposite = set(words) <= _FLAGS.keys() and _OPPOSITE_NAME.search(str(column.name))
    if None in flags or is_opposite:
        raise ValueError(
            f"It is unclear which rows of {column.name!r} had the event: it holds "
            f"{listing(distinct)}. Give a column named for the event, with 1 where it was observed "
            "and 0 where the row is censored."
        )
    return np.array(flags, np.float64)[codes]
