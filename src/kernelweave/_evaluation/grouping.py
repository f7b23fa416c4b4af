"""Which rows stay on one side of every split: the user's groups, or those that the data shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kernelweave._arrays import Array, Table, is_sparse
from kernelweave._checks import counted, warn
from kernelweave._data.by_row import group_codes, read_groups, refuse_one_group
from kernelweave._data.identity import combined_hashes
from kernelweave._data.repeats import find_repeats
from kernelweave._data.settled import spare_columns
from kernelweave._data.subjects import RowOutcomes, Subjects, find_subjects, id_stems
from kernelweave._outcomes.outcome import Targets

_OTHERWISE = (
    "To choose the groups yourself, give groups (--groups); a group for each row (--groups none) "
    "splits the rows freely."
)


@dataclass(frozen=True)
class Grouping:
    """Each row's group as an integer from 0, and the end of the protocol that says what they are.

    `names` has the user's name for each group. A column that only names the groups is `left_out`.
    Equal rows do not `reach_fit`, which knows them itself.
    """

    codes: Array
    description: str
    names: Array | None = None
    left_out: str | None = None
    reach_fit: bool = True


def given_grouping(groups: Any, n_rows: int) -> Grouping | None:
    """None if there are no groups, or if each row is its own."""
    hashes = read_groups(groups, n_rows)
    refuse_one_group(hashes)
    codes = group_codes(hashes)
    if codes is None:
        return None
    _, firsts = np.unique(codes, return_index=True)
    return Grouping(codes, "groups kept whole", names=np.asarray(groups)[firsts])


def found_grouping(X: Any, features: Any, targets: Targets, pairwise: bool) -> Grouping | None:
    """The subjects that any column of X shows, and the rows whose `features` repeat."""
    repeats = find_repeats(_as_table(features))
    copies = np.arange(len(targets.values)) if repeats is None else repeats
    # Among copies every column would seem to name a subject.
    _, distinct = np.unique(copies, return_index=True)
    subjects = _subjects_in(X, targets, distinct, has_columns=np.ndim(X) <= 2 and not pairwise)
    if subjects is not None:
        return _by_subject(subjects, copies)
    if repeats is None:
        return None
    warn(
        f"Equal rows are kept on one side of every split: {len(copies) - len(distinct):,} of the "
        f"{len(copies):,} repeat another, which chance does not explain. {_OTHERWISE}"
    )
    return Grouping(repeats, "equal rows kept together", reach_fit=False)


def _by_subject(subjects: Subjects, copies: Array) -> Grouping:
    column = f"column {subjects.column!r}"
    groups = counted(subjects.codes.max() + 1, "group")
    warn(
        f"The rows are grouped by {column}: it makes {groups} that each hold one outcome, "
        f"and a model could score by recognising them. {_OTHERWISE}"
    )
    left_out = str(subjects.column) if subjects.is_code else None
    return Grouping(_joined(subjects.codes, copies), f"grouped by {column}", left_out=left_out)


def _joined(groups: Array, others: Array) -> Array:
    """The smallest groups that keep those of both kinds whole."""
    n_rows = len(groups)
    links = sparse.coo_array((np.ones(n_rows), (groups, n_rows + others)), (2 * n_rows,) * 2)
    _, components = connected_components(links, directed=False)
    return pd.factorize(components[groups])[0]


def _subjects_in(X: Any, targets: Targets, judged: Array, has_columns: bool) -> Subjects | None:
    values = targets.values.reshape(len(targets.values), -1)
    standardised = targets.outcome.standardised(targets)
    numbers = values if standardised is None else standardised
    codes = pd.factorize(combined_hashes(*values.T))[0]
    outcomes = RowOutcomes(codes, numbers, n_strata=len(np.unique(targets.strata)))
    table = _as_table(X) if has_columns else np.empty((len(numbers), 0))
    beside = [*spare_columns(X).items(), *_in_index(table)]
    columns = chain(beside, _columns(table))
    return find_subjects(columns, len(beside) + table.shape[1], outcomes, judged)


def _in_index(table: Table | pd.DataFrame) -> list[tuple[object, pd.Series]]:
    """The named levels of a frame's index, and the stems of its IDs."""
    if not isinstance(table, pd.DataFrame):
        return []
    index = table.index
    levels = enumerate(index.names)
    named = [(name, index.get_level_values(k).to_series()) for k, name in levels if name]
    return [*named, *id_stems(index).items()]


def _columns(table: Table | pd.DataFrame) -> Iterator[tuple[object, pd.Series | Array]]:
    if isinstance(table, pd.DataFrame):
        yield from table.items()
    elif not is_sparse(table):
        yield from enumerate(table.T)


def _as_table(X: Any) -> Table | pd.DataFrame:
    """Whatever an estimator may take, such as texts or a stack of images, with two dimensions."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return pd.DataFrame(X)
    if is_sparse(X):
        return sparse.csr_array(X)
    cells = np.asarray(X).reshape(len(X), -1)
    return cells if cells.dtype.kind in "fiub" else pd.DataFrame(cells).infer_objects()
