"""From the `views` argument, and from column names, to positions."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index
from kernelweave._checks import listing, warn
from kernelweave._data.join import check_view_name

SINGLE_VIEW = "all"
_EXPANDED = " If words were expanded as the file was read, use read_data(..., like=model)."


def goes_by_name(given: list[str] | None, wanted: list[str] | None) -> bool:
    """False if the names agree already, or if one side is only numbered 0, 1, 2, ..."""
    if given is None or wanted is None or given == wanted:
        return False
    numbered = any(names == [str(k) for k in range(len(names))] for names in (given, wanted))
    return not numbered or set(given) == set(wanted)


class SomeViews(dict[str, Any]):
    """Views that leave columns unused on purpose."""


def warn_of_unused(views: Any, columns: list[Index], width: int) -> None:
    """Positions do not follow a table that grows, as names and patterns do."""
    if views is None or isinstance(views, SomeViews) or not all(map(_is_positions, views.values())):
        return
    used = np.zeros(width, bool)
    for part in columns:
        used[part] = True
    unused = np.flatnonzero(~used)
    if len(unused):
        warn(
            f"The views are given by position, and leave {len(unused):,} of {width:,} columns "
            f"unused: {listing(unused.tolist())}. If an earlier step made more columns, the views "
            "have shifted. Give them by name or by pattern, or drop the unused columns."
        )


def _is_positions(columns: Any) -> bool:
    if isinstance(columns, slice):
        return not (isinstance(columns.start, str) or isinstance(columns.stop, str))
    entries = np.asarray(columns, object).flat
    return all(isinstance(entry, Integral) and not isinstance(entry, bool) for entry in entries)


def resolve_views(views: Any, width: int, frame: pd.DataFrame | None = None) -> dict[str, Index]:
    """Each view's columns as a slice or as positions."""
    if views is None:
        return {SINGLE_VIEW: slice(0, width)}
    if not isinstance(views, Mapping) or not views:
        raise ValueError(
            "views must be None or a dict of view name to columns, such as "
            f"{{'text': slice(0, 100), 'links': [100, 101]}}, not {views!r}."
        )
    labels = None if frame is None else frame.columns
    found = {}
    for name, columns in views.items():
        if callable(columns):
            if frame is None:
                raise ValueError(f"View {name!r} is a function of a data frame, but X is not one.")
            columns = columns(frame)
        found[check_view_name(name)] = _positions(name, columns, width, labels)
    return found


def named_singly(columns: Any, positions: Array, labels: pd.Index) -> Array:
    """Those of a view's `positions` that its `columns` list one by one, by name or by position."""
    if isinstance(columns, slice) or callable(columns):
        return positions[:0]
    if _is_positions(columns):
        return positions
    listed = {str(entry) for entry in ([columns] if isinstance(columns, str) else columns)}
    return positions[[str(label) in listed for label in labels[positions]]]


def as_index(positions: Array) -> Index:
    """A slice if the positions follow one another, as that reads columns without copying them."""
    if (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def count_columns(columns: Any, width: int) -> int | None:
    if not isinstance(columns, slice):
        return np.size(columns)
    named = isinstance(columns.start, str) or isinstance(columns.stop, str)
    return None if named else len(range(width)[columns])


def _positions(name: str, columns: Any, width: int, labels: pd.Index | None) -> Index:
    if isinstance(columns, slice):
        ends = [end for end in (columns.start, columns.stop) if end is not None]
        if any(isinstance(end, str) for end in ends):  # both ends count, as in DataFrame.loc
            named_positions(name, ends, labels)
            assert labels is not None
            columns = labels.slice_indexer(columns.start, columns.stop, columns.step)
        elif any(abs(end) > width for end in ends):
            raise ValueError(f"View {name!r} is {columns}, but X has only {width} columns.")
        positions = np.arange(width)[columns]
    elif isinstance(labels, pd.MultiIndex) and _level_keys(columns):
        positions = _level_positions(name, _level_keys(columns), labels)
    else:
        positions = np.atleast_1d(columns)
        if positions.dtype.kind in "UOT":
            positions = _by_name(name, positions.tolist(), labels)
        elif positions.dtype == bool and positions.shape == (width,):
            positions = np.flatnonzero(positions)
    if positions.size == 0:
        raise ValueError(f"View {name!r} has no columns.")
    if positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise ValueError(f"View {name!r} must be a slice, a list of positions or of column names.")
    positions = positions.astype(np.int64)
    outside = positions[(positions >= width) | (positions < -width)]
    if outside.size:
        raise ValueError(f"View {name!r} asks for column {outside[0]}, but X has only {width}.")
    return as_index(positions % width)


def _by_name(view: str, wanted: list[Any], labels: pd.Index | None) -> Array:
    """A pattern, such as ``g_*``, stands for its matches, and an exact name wins over one.

    A column that is labelled by a number is named by its digits, as the number is a position.
    """
    if labels is None:
        return named_positions(view, wanted, labels)
    names = []
    for name in wanted:
        if not isinstance(name, str) or name in labels:
            names.append(name)
        elif name.isdecimal() and int(name) in labels:
            names.append(int(name))
        else:
            found = [label for label in labels if fnmatchcase(str(label), name)]
            taken = set(names)
            names += [label for label in found or [name] if label not in taken]
    return named_positions(view, names, labels)


def _level_keys(columns: Any) -> list[Any]:
    """A view's entries if they are labels of one level or of several, and not positions."""
    keys = [columns] if isinstance(columns, str) or not np.iterable(columns) else list(columns)
    return keys if all(isinstance(key, str | tuple) for key in keys) else []


def _level_positions(view: str, keys: list[Any], labels: pd.MultiIndex) -> Array:
    found: dict[Any, list[int]] = {}
    for position, name in enumerate(labels):
        for key in (name[0], *(name[:depth] for depth in range(1, len(name) + 1))):
            found.setdefault(key, []).append(position)
    absent = [key for key in keys if key not in found]
    if absent:
        raise ValueError(
            f"View {view!r} needs the columns {listing(absent)}, but the first level of the "
            f"data's columns has {listing(labels.unique(0), 20)}."
        )
    return np.concatenate([found[key] for key in keys])


def named_positions(
    view: str, wanted: list[Any], labels: pd.Index | None, remedy: str = ""
) -> Array:
    if labels is None:
        raise ValueError(
            f"View {view!r} names the columns {listing(wanted)}, but X has no column names. "
            "Pass a data frame, or give positions."
        )
    absent = [column for column in wanted if column not in labels]
    if absent:
        if any("=" in str(name) for name in (*labels, *absent)):
            remedy = _EXPANDED
        raise ValueError(
            f"View {view!r} needs the columns {listing(absent)}, which the data lacks.{remedy}"
        )
    positions = labels.get_indexer_for(wanted)
    if len(positions) != len(wanted):
        raise ValueError(
            f"View {view!r} cannot be matched by name, as the data repeats the columns "
            f"{listing(labels[labels.duplicated()].unique())}. Rename them."
        )
    return positions
