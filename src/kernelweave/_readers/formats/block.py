"""Arrays as they come from a file: views, annotations such as labels, and their containers."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing
from kernelweave._data.converters.base import Converter
from kernelweave._data.sample import check_indices
from kernelweave._readers.formats.files import MOST_COLUMNS, InputError, check_size


@dataclass
class Block:
    """A view, (n_rows, width), or an annotation such as the labels, (n_rows,), from one place.

    `numbered` marks IDs that only count the rows. `slots` gives the rows' positions if the empty
    rows between them count too. `open_ended` marks a format that does not state its width.

    A table's view has `converters`, the names of the columns that the user has `kept`, and its
    file's `notes`. If it `expands`, its words are yet to become columns of 0 and 1. Labels have the
    `gap_spellings` that were taken for none.
    """

    source: str
    values: Table | pd.DataFrame
    ids: pd.Index | None = None
    columns: list[str] | None = None
    numbered: bool = False
    slots: Array | None = None
    open_ended: bool = False
    fault: str | None = None  # why it must not be used
    converters: list[Converter] | None = None
    kept: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    expands: bool = False
    gap_spellings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return self.values.shape[0]


class Variables(dict[str, Any]):
    """Named values whose roles the format does not state.

    Each is an array, a sparse matrix, a text, or a list of these for a cell array.
    """


@dataclass
class Bundle:
    """A file of arrays, sorted into views and annotations. `label` names the usual labels."""

    source: str
    views: dict[str, Block]
    annotations: dict[str, Block] = field(default_factory=dict)
    label: str | None = None
    precomputed: bool = False
    notes: list[str] = field(default_factory=list)
    part: str | None = None  # the PART of FILE:PART, for a file of labels, groups or splits

    def only(self, part: str | None) -> Self:
        """A copy with only the views in the comma-separated list `part`."""
        names = list(self.views) if part is None else part.split(",")
        unknown = [name for name in names if name not in self.views]
        if unknown:
            raise InputError(
                f"{self.source} has no view {unknown[0]!r}; it holds {listing(self.views, 20)}."
            )
        return replace(self, views={name: self.views[name] for name in names})

    def sole_view(self) -> Block:
        if len(self.views) > 1:
            raise InputError(
                f"{self.source} holds the views {listing(self.views, 20)}. Name one, as in "
                f"{self.source}:{next(iter(self.views))}, or give the file without --view."
            )
        return next(iter(self.views.values()))

    def annotation(self) -> Block:
        """The annotation that `part` names, or else the only one, or else the labels."""
        if self.part is None and len(self.annotations) == 1:
            return next(iter(self.annotations.values()))
        name = self.part or self.label
        if name not in self.annotations:
            fault = f"has no {name!r}" if name else "does not show which are the labels"
            raise InputError(
                f"{self.source} {fault}. It holds {listing(self.annotations, 20) or 'none'}; "
                "name one with --label-column, or give a file with --labels."
            )
        return self.annotations[name]


def as_view(source: str, array: Table) -> Block:
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2):
        raise InputError(
            f"{source} is {array.shape} of {array.dtype}, but a view is a table of real numbers "
            "with one row for each sample."
        )
    array = array.reshape(-1, 1) if array.ndim == 1 else array
    if 0 in array.shape:
        raise InputError(f"{source} is empty.")
    check_size(source, max(array.shape), MOST_COLUMNS, "rows or columns")
    if not sparse.issparse(array):
        return Block(source, array.astype(array.dtype.newbyteorder("="), copy=False))
    try:
        check_indices(array)
    except ValueError as error:
        raise InputError(f"{source} is a damaged sparse matrix ({error}).") from None
    return Block(source, sparse.csr_array(array, dtype=np.result_type(array.dtype, np.float32)))


def as_annotation(value: Any, one_hot: bool = True) -> Array | None:
    """One entry for each sample, or None if the value cannot be read so.

    It may be a row, a column, a list of texts, equal copies of these, or a one-hot matrix.
    """
    if isinstance(value, list):  # a cell array
        if value and all(isinstance(item, str) for item in value):
            return np.array([item.strip() or None for item in value], object)
        value = [np.array(np.nan) if isinstance(item, str) and not item else item for item in value]
        if value and all(hasattr(item, "item") and item.size == 1 for item in value):
            return as_annotation(np.array([item.item() for item in value]))
        copies: list[Any] = [as_annotation(item, one_hot) for item in value]
        same = all(copy is not None and np.array_equal(copy, copies[0]) for copy in copies)
        return copies[0] if copies and same else None
    if not hasattr(value, "ndim") or value.ndim not in (1, 2) or value.dtype.kind not in "fiubUS":
        return None
    if 0 in value.shape:
        return None
    if value.ndim == 1 or 1 in value.shape:
        flat = dense(value).ravel()
        return flat.astype(str).astype(object) if flat.dtype.kind in "US" else flat
    if not one_hot or value.dtype.kind in "US" or np.prod(value.shape, dtype=float) > 1e8:
        return None
    table = dense(value if value.shape[0] >= value.shape[1] else value.T)
    if np.isin(table, (-1, 0, 1)).all() and ((table == 1).sum(axis=1) == 1).all():
        return table.argmax(axis=1) + 1
    return table[:, 0] if (table == table[:, :1]).all() else None


def distinct_names(names: list[str]) -> list[str]:
    """Number the repeats of a name, as in a, a#2, a#3."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return result


def natural_order(name: str) -> list[int | str]:
    """A key that sorts X2 before X10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
