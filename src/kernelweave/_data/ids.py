"""Sample IDs, and whether labels can be trusted to follow the rows."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._checks import listing

_REORDERED = "kernelweave_reordered"
BY_POSITION = (
    "The tables list their samples in different orders, and {0} has no IDs to match them by. "
    "Pass {0} as a pandas Series indexed by sample ID."
)
_USE_JOINED_Y = (
    " Or use the y that join_views returned. If the labels are shuffled on purpose, as by "
    "permutation_test_score, give that function X.to_numpy() and y.to_numpy()."
)


class _Mark(str):
    """Sits in the `attrs` of a frame whose tables were reordered, with the labels joined to it.

    It is a string because pandas writes `attrs` to Parquet as JSON.
    """

    labels: pd.DataFrame | None = None

    def __deepcopy__(self, memo: Any) -> Self:  # pandas copies attrs at every step
        return self


def mark_reordered(X: pd.DataFrame, labels: Any) -> None:
    X.attrs[_REORDERED] = mark = _Mark("yes")
    mark.labels = None if labels is None else pd.DataFrame(labels, copy=True)


def check_paired(X: Any, values: Any, name: str) -> None:
    """Refuse labels, weights or groups that may not follow the rows of a joined X."""
    if not isinstance(X, pd.DataFrame) or values is None:
        return
    has_ids = ids_of(values) is not None and not _holds_positions(values.index, X.index)
    if _REORDERED in X.attrs and not has_ids and np.ndim(values):
        joined = getattr(X.attrs[_REORDERED], "labels", None)
        if joined is None:
            raise ValueError(BY_POSITION.format(name) + " Or give the labels to join_views.")
        if name == "y" and not _come_from(joined.reindex(X.index), values):
            raise ValueError(BY_POSITION.format(name) + _USE_JOINED_Y)
    if isinstance(values, pd.Series | pd.DataFrame) and len(values) == len(X):
        check_same_order(X.index, values.index, name)


def _come_from(labels: pd.DataFrame, values: Any) -> bool:
    """Whether each column of values recodes one of these labels, row for row.

    scikit-learn's stacking, for one, drops the IDs and numbers the classes.
    """
    if len(values) != len(labels):
        return False

    def recodes(new: pd.Series, old: pd.Series) -> bool:
        pairs = pd.DataFrame({"old": old.to_numpy(), "new": new.to_numpy()}).drop_duplicates()
        if not pairs["old"].is_unique:
            return False
        # Any values at all are a function of labels that do not repeat.
        ranked = pairs.sort_values("old")["new"] if len(pairs) > len(old) / 2 else new[:0]
        return ranked.is_monotonic_increasing or ranked.is_monotonic_decreasing

    columns = pd.DataFrame(np.asarray(values).reshape(len(labels), -1))
    return all(any(recodes(new, old) for _, old in labels.items()) for _, new in columns.items())


def check_same_order(ids: pd.Index, other: pd.Index, name: str) -> None:
    if ids.equals(other):
        return
    # A default index carries no IDs, unless the other side is a shuffle of those same numbers.
    if (_is_default(ids) or _is_default(other)) and not ids.isin(other).all():
        return
    if _holds_positions(other, ids) or _holds_positions(ids, other):
        return
    row = next(
        row for row, (left, right) in enumerate(zip(ids, other, strict=True)) if left != right
    )
    raise ValueError(
        f"The sample IDs of {name} disagree with those of the rows: row {row} is "
        f"{listing([ids[row]])}, but {name} has {listing([other[row]])} there. Index every table "
        "and the labels by sample ID, and match them with join_views(tables, labels). If the "
        "labels are shuffled on purpose, as by permutation_test_score, give that function "
        "X.to_numpy() and y.to_numpy()."
    )


def _holds_positions(index: pd.Index, ids: pd.Index) -> bool:
    """Whether `index` is what cross-validation has cut from a default index, beside real IDs.

    It is not if it could be those IDs in another order, or is a whole default index shuffled.
    """
    if index.name is not None or index.dtype.kind != "i" or len(index) != len(ids):
        return False
    if index.min() < 0 or (index.max() < len(index) and not index.is_monotonic_increasing):
        return False
    numbers = pd.to_numeric(
        ids.to_flat_index().astype(str) if ids.dtype.kind != "i" else ids, errors="coerce"
    )
    offsets = np.asarray(numbers, float) - np.asarray(index)
    is_shifted = offsets[0] > 0 and not np.ptp(offsets)  # such as IDs that count from 1
    return bool(numbers.isna().any() or numbers.min() > index.max() or is_shifted)


def ids_of(data: Any) -> pd.Index | None:
    if isinstance(data, pd.Series | pd.DataFrame) and not _is_default(data.index):
        return data.index
    return None


def _is_default(index: pd.Index) -> bool:
    counts_from_zero = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return counts_from_zero and index.name is None


def check_ids(ids: pd.Index, owner: str) -> None:
    if ids.nlevels == 1 and ids.hasnans:
        raise ValueError(f"{owner} has no sample ID in row {ids.isna().argmax()}. Give it one.")
    if not ids.is_unique:
        raise ValueError(
            f"{owner} repeats the sample IDs {listing(ids[ids.duplicated()].unique())}. "
            "Give each sample one row."
        )
