"""Rows that are copies of each other, as opposed to rows that are equal by chance."""

from collections.abc import Iterator

import joblib
import numpy as np
import pandas as pd
from scipy import sparse, stats

from kernelweave._arrays import Array, Table, is_sparse, spans
from kernelweave._data.identity import numbers_of, row_hashes
from kernelweave._data.sample import Sample

# Columns go together, which makes equal rows likelier than it would be if they did not. So only
# this share of what each column tells of a row is counted.
_COUNTED = 0.5
_MOST_BY_CHANCE = 0.5  # a row that can expect this many equals is an ordinary one
_LARGEST_SHARE = 0.1  # so is one that makes up this much of the data, as an empty row may
_SIGNIFICANCE = 0.01
_CHARACTERS_PER_COLUMN = 15
_JUDGED_CELLS = 1000
_CELLS_AT_ONCE = 10**6
_NEGLIGIBLE = -100  # the logarithm of a chance


def find_repeats(X: Table | pd.DataFrame) -> Array | None:
    """A number for each row that only its copies share, or None if no row has a copy."""
    table, worths = _as_numbers(X)
    n_rows = table.shape[0]
    hashes = row_hashes(Sample([table], np.ones((1, n_rows), bool)))
    codes, distinct = pd.factorize(hashes)
    if len(distinct) == n_rows:
        return None
    sizes = np.bincount(codes)[codes]
    expected = (n_rows - 1) * np.exp(_COUNTED * _log_chances(table, worths))
    is_rare = (expected < _MOST_BY_CHANCE) & (sizes <= max(2, _LARGEST_SHARE * n_rows))
    is_copy = is_rare & (sizes > 1)
    n_copies = is_copy.sum() - len(np.unique(codes[is_copy]))
    expected_pairs = expected[is_rare].sum() / 2
    if stats.poisson.sf(n_copies - 1, expected_pairs) > _SIGNIFICANCE:
        return None
    return pd.factorize(np.where(is_copy, codes, -1 - np.arange(n_rows)))[0]


def without_copies(sample: Sample, values: Array, weights: Array) -> Array:
    """The rows' weights, once each copy of a row and its `values` has given its to the first."""
    if len(np.unique(row_hashes(sample))) == len(sample):
        return weights
    tables = [*sample.tables, values]
    parts = [sparse.csr_array(numbers_of(one)) for one in tables if one is not None]
    repeats = find_repeats(sparse.hstack(parts, format="csr"))
    if repeats is None:
        return weights
    _, firsts = np.unique(repeats, return_index=True)
    return np.bincount(firsts[repeats], weights, len(weights))


def cell_codes(cells: pd.Series) -> Array:
    """Integers from 0 that are equal for equal cells, with -1 for gaps."""
    try:
        return pd.factorize(cells)[0]
    except (TypeError, NotImplementedError):  # such as lists, which have no hash of their own
        return pd.factorize(cells.astype(object).map(joblib.hash, na_action="ignore"))[0]


def _as_numbers(X: Table | pd.DataFrame) -> tuple[Table, Array]:
    """A number for each cell, and how many plain columns each column is worth."""
    if not isinstance(X, pd.DataFrame):
        return X, np.ones(X.shape[1])
    numbers = X.copy(deep=False)
    worths = np.ones(X.shape[1])
    for position, dtype in enumerate(X.dtypes):
        if dtype.kind not in "fiub":
            cells = X.iloc[:, position]
            numbers.isetitem(position, cell_codes(cells))
            worths[position] = _worth(cells)
    return numbers.to_numpy(na_value=np.nan, dtype=np.float64), worths


def _worth(cells: pd.Series) -> float:
    """A long text or a list says as much as many columns, and is seldom equal by chance."""
    lengths = [1.0]
    for cell in cells.iloc[:_JUDGED_CELLS]:
        if isinstance(cell, str):
            lengths.append(len(cell) / _CHARACTERS_PER_COLUMN)
        elif isinstance(cell, np.ndarray | list | tuple):
            lengths.append(len(cell))
    return max(float(np.mean(lengths)), 1)


def _log_chances(table: Table, worths: Array) -> Array:
    """For each row, the chance that another equals it if the columns are independent."""
    n_rows = table.shape[0]

    def log_share(counts: Array) -> Array:
        """Of the other rows, those that have the row's value. Next to none if it is alone."""
        return np.log(np.maximum(counts - 1, 0.01) / (n_rows - 1))

    total = np.zeros(n_rows)
    for columns, block in _blocks(table):
        n_zeros = n_rows - np.bincount(block.col, minlength=block.shape[1])
        of_zero = worths[columns] * log_share(n_zeros)
        values = pd.factorize(block.data, use_na_sentinel=False)[0]
        cells = pd.factorize(values * block.shape[1] + block.col)[0]
        of_cell = worths[columns][block.col] * log_share(np.bincount(cells)[cells])
        total += of_zero.sum() + np.bincount(block.row, of_cell - of_zero[block.col], n_rows)
        if total.max() < _NEGLIGIBLE:
            break
    return total


def _blocks(table: Table) -> Iterator[tuple[slice, sparse.coo_array]]:
    """The cells that are not zero, for some columns at a time."""
    width = table.shape[1]
    if is_sparse(table):
        table = sparse.csc_array(table)
    per_column = max(table.size // width, 1)  # a sparse table's size counts what it stores
    for columns in spans(width, max(_CELLS_AT_ONCE // per_column, 1)):
        block = sparse.coo_array(table[:, columns].astype(np.float64))
        block.sum_duplicates()
        block.eliminate_zeros()
        yield columns, block
