"""Matching the rows of several tables by sample ID.

The checks take `present`, a frame of flags with a row for each ID and a column for each table.
They only report what they find, because a reader of files refuses where `join_views` may warn.
"""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import pandas as pd

_AFFIXES = re.compile(r"^x(?=\d)|\.0$")
_PUNCTUATION = re.compile(r"[\W_]+")


def match_ids(indexes: Sequence[pd.Index]) -> pd.DataFrame:
    """Each sample's row in each table, or -1 where the table lacks it.

    The result is indexed by the union of the IDs, in order of first appearance.
    """
    ids = indexes[0].append(list(indexes[1:])).unique()
    return pd.DataFrame({k: index.get_indexer(ids) for k, index in enumerate(indexes)}, ids)


def shares_no_id(present: Any) -> Any:
    """For each table, whether no other has any of its IDs. `present` may be a Dask frame."""
    return present[present.sum(axis=1) >= min(2, len(present.columns))].sum() == 0


def normalized_id(name: Any) -> str:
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
    ids, flags = unmatched.index[keys.index], unmatched.to_numpy()[keys.index].T
    for first, second in combinations(range(len(tables)), 2):
        sides = flags[first] & ~flags[second], flags[second] & ~flags[first]
        left, right = (dict(zip(keys[side], ids[side].tolist(), strict=True)) for side in sides)
        if (key := min(left.keys() & right.keys(), default=None)) is not None:
            return (
                f"{tables[first]} has the sample ID {left[key]!r}, and {tables[second]} has "
                f"{right[key]!r}"
            )
    return None
