"""Which rows are equal, and an order of rows that follows their content.

Samples and folds are drawn in that order, so they do not depend on the order of the input.
"""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table, entries, reciprocal, row_chunks, spans, with_entries
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample

_PROJECTED_KERNEL_COLUMNS = 64
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(sample: Sample) -> Array:
    """A 64-bit hash of each row's values, whatever their type or storage."""
    hashes = np.zeros(len(sample), np.uint64)
    for position, (table, present) in enumerate(zip(sample.tables, sample.present, strict=True)):
        if isinstance(table, Lookup):
            assert table.matrix is not None
            chunks = (table.matrix[table.rows[rows]] for rows in spans(len(sample), 64))
            by_row = np.concatenate([_hash_rows(chunk, position) for chunk in chunks])
        elif table is None:
            continue
        else:
            by_row = _hash_rows(numbers_of(table), position)
        hashes += np.where(present, by_row + pd.util.hash_array(np.array([position + 1])), 0)
    return hashes


def combined_hashes(*columns: Array) -> Array:
    """One hash for each row of these columns."""
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def row_ranks(sample: Sample, seed: int) -> Array:
    """Integers from 0 that are equal for equal rows only.

    Rows are ordered along a random direction in each view, so neither the views' units nor their
    order matters. Rounding can tie different rows there, and their hashes tell those apart.
    """
    positions = _positions(sample, seed)
    _, ranks, counts = np.unique(positions, return_inverse=True, return_counts=True)
    tied = np.flatnonzero(counts[ranks] > 1)
    if len(tied):
        ranks *= len(sample)
        ranks[tied] += np.unique(row_hashes(sample.take(tied)), return_inverse=True)[1]
        ranks = np.unique(ranks, return_inverse=True)[1]
    return ranks


def merge_repeats(identities: Array, weights: Array) -> tuple[Array, Array]:
    """The first row of each identity, in the order of the rows, and each one's total weight."""
    _, firsts, copies = np.unique(identities, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.bincount(copies, weights)[order]


def numbers_of(table: Table | Records) -> Table:
    """A table in which equal cells are equal numbers."""
    return table.as_numbers() if isinstance(table, Records) else table


def _positions(sample: Sample, seed: int) -> Array:
    """The sum over views of each row's projection, rescaled to lie from 0 to 1."""
    present = sample.present
    projections = np.zeros(present.shape)
    for out, table in zip(projections, sample.tables, strict=True):
        if isinstance(table, Lookup):
            assert table.matrix is not None
            columns = table.rows[:_PROJECTED_KERNEL_COLUMNS]
            out[:] = _project(table.matrix[:, columns], seed)[table.rows]
        elif table is not None:
            out[:] = _project(numbers_of(table), seed)
    projections -= projections.min(axis=1, keepdims=True, where=present, initial=1e300)
    projections *= present
    projections *= reciprocal(projections.max(axis=1, keepdims=True))
    return np.sort(np.where(present, projections, -np.pi), axis=0).sum(axis=0)


def _project(table: Table, seed: int) -> Array:
    direction = np.random.default_rng(seed).standard_normal(int(table.shape[1]))
    parts = []
    for rows in row_chunks(table):
        chunk = table[rows]
        values = entries(chunk).astype(np.float64, order="C")
        values[np.isnan(values)] = np.pi
        parts.append(_times(with_entries(chunk, values), direction))
    return np.concatenate(parts)


def _hash_rows(table: Table, seed: int) -> Array:
    """Σ multiplier_j mix(x_j) modulo 2⁶⁴. Zero mixes to zero, so sparse rows hash as dense."""
    width: int = table.shape[1]
    multipliers = np.random.default_rng(seed).integers(2**64, size=width, dtype=np.uint64)
    multipliers |= 1
    parts = []
    for rows in row_chunks(table):
        chunk = table[rows]
        values = np.add(entries(chunk), 0.0, dtype=np.float64, order="C")  # −0 becomes 0
        values[np.isnan(values)] = np.nan
        bits = values.view(np.uint64)
        bits ^= bits >> 32
        bits *= _ODD_MULTIPLIER
        bits ^= bits >> 32
        parts.append(_times(with_entries(chunk, bits), multipliers))
    return np.concatenate(parts)


def _times(table: Table, vector: Array) -> Array:
    """table @ vector, computed without BLAS, whose rounding depends on a row's position."""
    return np.einsum("ij,j->i", table, vector) if isinstance(table, np.ndarray) else table @ vector
