"""A column that says whose each row is: it makes many small groups, each with one outcome.

A model that has seen one row of such a group has seen the label of the others. A column whose
values merely shift the odds is an ordinary feature, and so is one with a few large levels.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._data.converters.words import count_words
from kernelweave._data.leaks.names import names_any_id, names_subject, own_name
from kernelweave._data.repeats import cell_codes

_FEWEST_GROUPS = 10
_MANY_GROUPS = 30  # so many count however large they are
_MOST_DISCORD = 0.1  # of that between any two rows, which allows for a few wrong labels
_LEAST_ROUGHNESS = 0.6
_MOST_WORDS = 3
_LAST_PART = r"[-_. :/]+[^-_. :/]*$"
_MOST_DROPPED_PARTS = 4
_SIGNIFICANCE = 0.01


@dataclass
class Subjects:
    """The `column` that makes the groups, and each row's group as an integer from 0.

    Unless it `is_code`, the column describes the subjects, as a height or a text does.
    """

    column: object
    codes: Array
    is_code: bool


@dataclass
class RowOutcomes:
    """The rows' outcomes: as `codes` that are equal for equal ones, as columns of `numbers` on one
    scale, and how many strata they have.
    """

    codes: Array
    numbers: Array
    n_strata: int


def id_stems(ids: pd.Index) -> dict[str, pd.Series]:
    """Sample IDs without their last part, or their last few, as `P7_day3` gives `P7`."""
    if ids.inferred_type != "string":
        return {}
    stems = {}
    stem = ids.to_series()
    for count in range(1, _MOST_DROPPED_PARTS + 1):
        stem = stem.str.replace(_LAST_PART, "", regex=True)
        if stem.duplicated().any():
            parts = "part" if count == 1 else f"{count} parts"
            stems[f"ID without its last {parts}"] = stem
    return stems


def find_subjects(
    columns: Iterable[tuple[object, pd.Series | Array]],
    n_columns: int,
    outcomes: RowOutcomes,
    judged: Array,
) -> Subjects | None:
    """Of such columns, the one with the fewest groups. Only the `judged` rows are evidence."""
    # In the order of the data, a group's rows may be sorted by their labels.
    rows = np.random.default_rng(0).permutation(judged)
    found = []
    for label, cells in columns:
        subjects = _as_subjects(label, cells, rows, outcomes, n_columns)
        if subjects is not None:
            found.append(subjects)
    return min(found, key=lambda one: (not one.is_code, one.codes.max()), default=None)


def _as_subjects(
    label: object, cells: pd.Series | Array, rows: Array, outcomes: RowOutcomes, n_columns: int
) -> Subjects | None:
    codes = cell_codes(cells)
    rows = rows[codes[rows] >= 0]
    sizes = np.bincount(codes[rows])
    n_groups = np.count_nonzero(sizes > 1)
    # With one group to a class, the column is the label under another name.
    if n_groups < 2 or np.count_nonzero(sizes) < 2 * outcomes.n_strata:
        return None
    name = own_name(label)
    is_named = names_subject(name)
    if not (is_named or _are_many_and_small(sizes)):
        return None
    level = _SIGNIFICANCE if is_named else _SIGNIFICANCE / n_columns
    if not _hold_one_outcome(codes[rows], outcomes.codes[rows], level):
        return None
    values = np.asarray(cells)[rows]
    is_ordered = cells.dtype.kind in "fiuMm"
    is_code = is_named or names_any_id(name) or (not is_ordered and _are_names(values))
    if is_ordered and not is_code and _is_smooth(values, outcomes.numbers[rows]):
        return None
    own_groups = -1 - np.arange(len(codes))  # for the rows that have no value
    return Subjects(label, pd.factorize(np.where(codes < 0, own_groups, codes))[0], is_code)


def _are_many_and_small(sizes: Array) -> bool:
    """`n_equal` is the number of groups of equal size that would be as small."""
    n_rows = sizes.sum()
    typical_size = sizes @ sizes / n_rows
    n_equal = n_rows / typical_size
    is_small = n_equal >= min(typical_size, _MANY_GROUPS)
    return bool(is_small and np.count_nonzero(sizes > 1) >= _FEWEST_GROUPS)


def _hold_one_outcome(groups: Array, outcomes: Array, level: float) -> bool:
    """Whether a row's outcome is nearly always that of the next in its group, beyond chance."""
    order = np.argsort(groups, kind="stable")
    is_pair = np.diff(groups[order]) == 0
    n_discordant = np.count_nonzero(np.diff(outcomes[order])[is_pair])
    shares = np.bincount(outcomes) / len(outcomes)
    chance = 1 - shares @ shares
    if n_discordant > _MOST_DISCORD * chance * is_pair.sum():
        return False
    return bool(stats.binom.cdf(n_discordant, is_pair.sum(), chance) < level)


def _are_names(cells: Array) -> bool:
    """Whether they are short, unlike texts and lists, which also say something of a new subject."""
    return all(np.isscalar(cell) and count_words(str(cell)) <= _MOST_WORDS for cell in cells)


def _is_smooth(values: Array, numbers: Array) -> bool:
    """Whether neighbouring values have like outcomes, as those of a good marker do.

    This is von Neumann's ratio, which is near 1 if the order of the values means nothing.
    """
    _, firsts = np.unique(values, return_index=True)
    ordered = numbers[firsts]
    steps = np.mean(np.diff(ordered, axis=0) ** 2, axis=0).sum()
    return bool(steps <= _LEAST_ROUGHNESS * 2 * ordered.var(axis=0).sum())
