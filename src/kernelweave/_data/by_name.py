"""Finding a view's columns by name in new data, which may order them otherwise or lack some."""

import re
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Table
from kernelweave._checks import listing, warn
from kernelweave._data.columns import named_positions
from kernelweave._data.frames import column_names
from kernelweave._data.join import Aligned
from kernelweave._data.raw_table import RawTable

Columns: TypeAlias = Table | RawTable

FOR_TOTALS = " The totals of its counts span the whole table, so X must have all of that."


@dataclass
class Names:
    """The names of a table's columns, and the place of each."""

    listed: list[str]
    places: dict[str, int]

    @classmethod
    def of(cls, names: list[str] | None) -> Self:
        listed = names or []
        return cls(listed, {name: place for place, name in enumerate(listed)})


def as_columns(X: Any) -> Any:
    """X as a table whose columns are taken by position, as an array's are."""
    return RawTable.of_frame(X) if isinstance(X, pd.DataFrame) else X


def within_view(column: str, view: str) -> str:
    """The name without its view, which `join_views` or a first level of the columns puts there."""
    levels = re.fullmatch(rf"\({re.escape(repr(view))}, '?(.*?)'?\)", column)
    return levels[1] if levels else column.removeprefix(f"{view}:")


def as_given(view: str, wanted: list[str], given: Names) -> list[str]:
    """`rna:TP53` and `TP53` stand for each other, if only one side puts views before names."""
    known = given.places.keys()
    if not known.isdisjoint(wanted):
        return wanted
    bare = [within_view(column, view) for column in wanted]
    prefixed = [f"{view}:{column}" for column in bare]
    return next((names for names in (prefixed, bare) if not known.isdisjoint(names)), wanted)


def whole_table(X: Aligned, view: str, wanted: list[str], allow_absent: bool) -> Columns:
    """The columns of a table of counts, out of what a dict gives for a view of some of them."""
    table = X.tables[view]
    given = Names.of([within_view(column, view) for column in column_names(table) or ()])
    if not (wanted and given.listed):
        raise ValueError(f"View {view!r} is given without the rest of its table.{FOR_TOTALS}")
    wanted = [within_view(column, view) for column in wanted]
    return named_columns(as_columns(table), view, wanted, given, allow_absent, FOR_TOTALS)


def named_columns(
    X: Columns, view: str, wanted: list[str], given: Names, allow_absent: bool, reason: str = ""
) -> Columns:
    """The wanted columns of X, whose own are `given`.

    A record that lacks a column does so whichever records are beside it.
    """
    partial = X.partial if isinstance(X, RawTable) else frozenset()
    lacking = [name for name in wanted if name not in given.places or name in partial]
    if not lacking and len(given.places) == len(given.listed):
        return X[:, np.array([given.places[name] for name in wanted])]
    labels = given.listed
    if not allow_absent:
        labels = [name for name in labels if name not in partial] if lacking else labels
    elif lacking:
        warn(
            f"View {view!r} lacks {len(lacking):,} of its {len(wanted):,} columns, which count as "
            f"missing: {listing(lacking)}."
        )
        absent = [name for name in lacking if name not in partial]
        labels = labels + absent
        if isinstance(X, RawTable):
            X = X.with_gaps(absent)
        else:
            gaps = np.full((X.shape[0], len(absent)), np.nan)
            X = sparse.hstack([sparse.csr_array(X), sparse.csr_array(gaps)], "csr")
    remedy = f"{reason} To count them as missing, use set_params(allow_absent_columns=True)."
    return X[:, named_positions(view, wanted, pd.Index(labels), remedy)]
