"""A square frame of similarities or distances: its IDs, and whether it is what it claims to be."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, spans
from kernelweave._checks import listing
from kernelweave._data.converters.sample_ids import as_ids
from kernelweave._data.ids import normalized_id

_MOST_ASYMMETRY = 0.1  # of the entries' standard deviation; rows under wrong IDs give 1.4
_NEGLIGIBLE = 0.05  # of the entries' mean size, for a diagonal
_ROWS_AT_ONCE = 256


@dataclass
class LabelledMatrix:
    """Symmetric `values` between the samples with these `ids`, and NaN where a pair has none.

    `name` opens its messages.
    """

    name: str
    ids: pd.Index
    values: Array

    @classmethod
    def of(cls, frame: Any, are_distances: bool, name: str) -> Self:
        """The matrix in a user's frame, with which it shares no memory."""
        check_frame(frame)
        ids, values = _aligned(frame, name)
        matrix = cls(name, ids, _symmetric(values, name))
        if are_distances:
            matrix._check_distances()
            np.fill_diagonal(matrix.values, 0)
        elif _has_empty_diagonal(matrix.values):
            raise ValueError(
                f"{name} has zeros on its diagonal, so it looks like distances. Use "
                "Similarity.from_distances(matrix)."
            )
        return matrix

    def _check_distances(self) -> None:
        if not _has_empty_diagonal(self.values):
            raise ValueError(
                f"{self.name} has no zeros on its diagonal, so it looks like similarities rather "
                "than distances. Use Similarity(matrix)."
            )
        if np.nanmin(self.values) < -_NEGLIGIBLE * _mean_size(self.values):
            raise ValueError(f"{self.name} has negative distances.")

    def find(self, ids: Array | pd.Index) -> Array:
        """The position of each ID, or -1 for one that is unknown."""
        return _positions(ids, self.ids, _without_leading_zeros)

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(np.isnan(self.values).any())

    def at(self, rows: Array, columns: Array) -> Array:
        """The values at these positions, which are broadcast. A gap is refused."""
        values = self.values[rows, columns]
        if self._has_gaps and np.isnan(values).any():
            is_gap = np.isnan(values)
            first, second = (side[is_gap][0] for side in np.broadcast_arrays(rows, columns))
            raise ValueError(
                f"{self.name} has no finite value for the pair {self.ids[first]!r} and "
                f"{self.ids[second]!r}. Fill it in, or give a sample that lacks the view NaN in "
                "place of its ID."
            )
        return values


def check_frame(frame: Any) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(
            f"The matrix of a Similarity is a {type(frame).__name__}, which has no sample IDs. Use "
            "pandas.DataFrame(matrix, index=ids, columns=ids)."
        )
    if frame.empty or frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise ValueError("The matrix of a Similarity needs one sample ID for each row and column.")


def holds_distances(frame: pd.DataFrame) -> bool:
    """Whether a frame has zeros on its diagonal. A faulty one is refused later, by a fit."""
    try:
        return _has_empty_diagonal(_aligned(frame, "")[1])
    except ValueError:
        return False


def _has_empty_diagonal(values: Array) -> bool:
    """Whether the diagonal is next to nothing. A kernel's outweighs its other values."""
    return bool(_mean_size(values.diagonal()) <= _NEGLIGIBLE * _mean_size(values))


def _mean_size(values: Array) -> float:
    some = values if values.ndim == 1 else values[:: len(values) // _ROWS_AT_ONCE + 1]
    known = some[~np.isnan(some)]
    return float(np.abs(known).mean()) if known.size else 0.0


def _without_leading_zeros(name: str) -> str:
    """pandas.read_csv makes 7 of an ID such as 007, except in the header."""
    return re.sub(r"^0+(?=\d+$)", "", name)


def _as_in_header(name: str) -> str:
    """R rewrites the IDs along the top, as 1-a to X1.a."""
    return normalized_id(name.replace("-", "."))


def _positions(wanted: Array | pd.Index, ids: pd.Index, respell: Callable[[str], str]) -> Array:
    """Where each wanted ID is among distinct ones: as it is spelled, or else once respelled."""
    positions = ids.get_indexer(pd.Index(wanted, dtype=object))
    lacking = np.flatnonzero(positions < 0)
    if len(lacking):
        keys = pd.Series(list(map(respell, ids)), dtype=object).drop_duplicates(keep=False)
        places = dict(zip(keys, keys.index, strict=True))
        positions[lacking] = [places.get(respell(str(wanted[k])), -1) for k in lacking]
    return positions


def _aligned(frame: pd.DataFrame, name: str) -> tuple[pd.Index, Array]:
    """Distinct IDs, and the values with both rows and columns in their order."""
    ids, values = _distinct_rows(as_ids(frame.index), _as_numbers(frame, name), name)
    across, by_column = _distinct_rows(as_ids(frame.columns), values.T, name)
    columns = _positions(ids, across, _as_in_header)
    if not np.array_equal(np.sort(columns), np.arange(len(across))):
        odd = [*ids[columns < 0][:3], *across.delete(columns[columns >= 0])[:3]]
        raise ValueError(
            f"{name} must have the same sample IDs as its index and as its columns, but only one "
            f"side has {listing(odd, 6)}. Among new samples, the values may be NaN."
        )
    return ids, by_column[columns].T


def _as_numbers(frame: pd.DataFrame, name: str) -> Array:
    is_single = (frame.dtypes == np.float32).all()
    try:
        values = frame.to_numpy(np.float32 if is_single else np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} holds more than numbers. Its IDs must be its index, as they are after "
            "pandas.read_csv(path, index_col=0)."
        ) from None
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _distinct_rows(ids: pd.Index, values: Array, name: str) -> tuple[pd.Index, Array]:
    """Each ID once. It may repeat if its values do, as in a matrix with a row for each record."""
    if ids.hasnans:
        raise ValueError(f"{name} has a row or a column without a sample ID.")
    if ids.is_unique:
        return ids, values
    codes, distinct = ids.factorize()
    firsts = values[~ids.duplicated()]
    differs = ~np.isclose(values, firsts[codes], equal_nan=True).all(axis=1)
    if differs.any():
        raise ValueError(
            f"{name} repeats the sample IDs {listing(ids[differs].unique())}, with different "
            "values. Give each sample one row and one column."
        )
    return distinct, firsts


def _symmetric(values: Array, name: str) -> Array:
    """The mean of each pair's two values. One triangle may stand for both."""
    is_triangle = _is_zero_above_diagonal(values) or _is_zero_above_diagonal(values.T)
    result = np.empty(values.shape, values.dtype)
    squares = 0.0
    for rows in spans(len(values), _ROWS_AT_ONCE):
        own = values[rows]
        mirrored = values[:, rows].T
        if is_triangle:
            result[rows] = np.where(own == 0, mirrored, own)
        else:
            result[rows] = (np.fmin(own, mirrored) + np.fmax(own, mirrored)) / 2
            squares += np.nansum((own - mirrored) ** 2, dtype=np.float64)
    if squares and np.sqrt(squares / values.size) > _MOST_ASYMMETRY * np.nanstd(values):
        raise ValueError(
            f"{name} is far from symmetric. Check that its IDs stand beside the right rows and "
            "columns; if they do, use (matrix + matrix.T) / 2."
        )
    return result


def _is_zero_above_diagonal(values: Array) -> bool:
    return not any(row[k + 1 :].any() for k, row in enumerate(values))
