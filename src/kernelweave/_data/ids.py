"""Sample IDs: matching several tables' rows by them, and checking that labels follow the rows.

`present` is a frame of flags with a row for each ID and a column for each table. The checks that
take it only report what they find, because a reader of files refuses where `join_views` may warn.
"""

import re
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._checks import listing

_AFFIXES = re.compile(r"^x(?=\d)|\.0$")
_PUNCTUATION = re.compile(r"[\W_]+")
_TOKEN = re.compile(r"0*(\d+|[^\W\d_]+)")
_REORDERED = "kernelweave_reordered"
BY_POSITION = (
    "The tables list their samples in different orders, and {0} has no IDs to match them by. "
    "Pass {0} as a pandas Series indexed by sample ID."
)
_USE_JOINED_Y = (
    " Or use the y that join_views returned. If the labels are shuffled on purpose, as by "
    "permutation_test_score, give that function X.to_numpy() and y.to_numpy()."
)


def match_ids(indexes: Sequence[pd.Index]) -> pd.DataFrame:
    """Each sample's row in each table, or -1 where the table lacks it.

    The result is indexed by the union of the IDs, in order of first appearance.
    """
    ids = indexes[0].append(list(indexes[1:])).unique()
    return pd.DataFrame({k: index.get_indexer(ids) for k, index in enumerate(indexes)}, ids)


def shares_no_id(present: pd.DataFrame) -> pd.Series:
    """For each table, whether no other has any of its IDs. `present` may be a Dask frame."""
    return present[present.sum(axis=1) >= min(2, len(present.columns))].sum() == 0


def normalized_id(name: object) -> str:
    """An ID without what spreadsheets and R change: case, punctuation, leading zeros or an X."""
    return _PUNCTUATION.sub("-", _AFFIXES.sub("", str(name).casefold())).lstrip("0")


def find_respelled_id(present: pd.DataFrame, tables: Sequence[str]) -> str | None:
    """Describe two IDs that are spelled almost alike, each in a table that lacks the other."""
    unmatched = present[~present.all(axis=1)]
    # Numbers and dates have one spelling. And unless two tables each have an ID that is missing
    # elsewhere, there is no pair to find, so the usual cases skip the slow normalising.
    if present.index.dtype.kind in "iufmM" or (unmatched.any() & ~unmatched.all()).sum() < 2:
        return None
    keys = pd.Series(list(map(normalized_id, unmatched.index.tolist())), dtype=object)
    keys = keys[keys.duplicated(keep=False)]
    ids = unmatched.index[keys.index]
    flags = unmatched.to_numpy()[keys.index].T
    for first, second in combinations(range(len(tables)), 2):
        sides = flags[first] & ~flags[second], flags[second] & ~flags[first]
        left, right = (dict(zip(keys[side], ids[side].tolist(), strict=True)) for side in sides)
        key = min(left.keys() & right.keys(), default=None)
        if key is not None:
            return (
                f"{tables[first]} has the sample ID {left[key]!r}, and {tables[second]} has "
                f"{right[key]!r}"
            )
    return None


def pair_ids(ids: Collection[str], others: Collection[str]) -> list[tuple[str, str]]:
    """Pairs of unmatched IDs that differ only in spelling, or by a prefix or suffix.

    IDs are compared as runs of digits and of letters, so S1 pairs with S01_rna, but not with S10.
    """
    sides = sorted(set(ids).difference(others)), sorted(set(others).difference(ids))
    if not all(sides):
        return []
    keys = [{name: tuple(_TOKEN.findall(normalized_id(name))) for name in side} for side in sides]
    pairs = set()
    for long, short in (keys, keys[::-1]):
        by_key: dict[tuple[str, ...], list[str]] = {}
        for name, key in short.items():
            by_key.setdefault(key, []).append(name)
        sizes = sorted(set(map(len, by_key)) - {0}, reverse=True)
        for name, key in long.items():
            runs = (key[k : k + size] for size in sizes for k in range(len(key) - size + 1))
            found = next(filter(None, map(by_key.get, runs)), [])
            pairs |= {(name, other) if long is keys[0] else (other, name) for other in found}
    return sorted(pairs)


class _Mark(str):
    """Sits in the `attrs` of a frame whose tables were reordered, with the labels joined to it.

    It is a string because pandas writes `attrs` to Parquet as JSON.
    """

    labels: pd.DataFrame | None = None

    def __deepcopy__(self, memo: object) -> Self:  # pandas copies attrs at every step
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
    if not (isinstance(values, pd.Series | pd.DataFrame) and len(values) == len(X)):
        return
    if not (_holds_positions(values.index, X.index) or _holds_positions(X.index, values.index)):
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
    row = next(k for k, (left, right) in enumerate(zip(ids, other, strict=True)) if left != right)
    raise ValueError(
        f"The sample IDs of {name} disagree with those of the rows: row {row} is "
        f"{listing([ids[row]])}, but {name} has {listing([other[row]])} there. Index every table "
        "and the labels by sample ID, and match them with join_views(tables, labels). If the "
        "rows are paired by position, or the labels are shuffled on purpose as by "
        "permutation_test_score, pass X.to_numpy() and y.to_numpy()."
    )


def _holds_positions(index: pd.Index, ids: pd.Index) -> bool:
    """Whether `index` is what cross-validation has cut from a default index, beside real IDs.

    Cut positions ascend, or follow the order of the IDs if the splitter shuffles. Numbers that
    could be the IDs themselves are not taken for positions.
    """
    if index.name is not None or index.dtype.kind != "i" or len(index) != len(ids):
        return False
    ids = ids.to_flat_index()[np.argsort(index)]
    positions = np.sort(index)
    written = ids.astype(str)
    numbers = pd.Index(written.str.extract(r"(\d+)(?:\.0)?\D*$", expand=False).astype(float))
    if numbers.is_unique and numbers.isin(index).all():
        return bool((numbers == positions).all())
    if pd.to_numeric(written, errors="coerce").notna().all() and numbers.min() <= index.max():
        slopes = np.diff(numbers) / np.maximum(np.diff(positions), 1e-9)
        return bool((numbers > positions).all() and len(set(slopes)) == 1)  # such as 1, 2, 3...
    in_order = (k.is_monotonic_increasing or k.is_monotonic_decreasing for k in (ids, numbers))
    return index.is_monotonic_increasing or any(in_order)


def ids_of(data: object) -> pd.Index | None:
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
