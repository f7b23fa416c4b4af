"""The pool: a few thousand rows on which a low-rank fit makes its choices.

It is a bottom-k sample of the distinct rows. Each row's priority is a hash of its content, so the
pool is the same in any order of the rows, and in any partition of them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.sampling import least_per_stratum
from kernelweave._fit.shard import Shard
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Shards

_LEAST_PER_VIEW = 100


def draw_pool(shards: Shards[Shard], n_strata: int, size: int, seed: int) -> Shard:
    """About `size` rows of hashed shards, weighted to stand for all; or all, if they are fewer."""
    if shards.n_rows <= size:
        return shards.total(_whole)
    census = shards.total(_Census.of, n_strata, size, seed)
    pool = shards.total(_rows_with, census.priorities, seed).without_repeats()
    pool = pool.take(np.argsort(pool.priorities(seed)))
    weights = pool.weights
    for cells, totals in zip(_cells(pool), census.totals, strict=True):  # one sweep of raking
        weights = weights * totals[cells] / np.bincount(cells, weights)[cells]
    pool.targets.weights = weights * (pool.weights.sum() / weights.sum())
    return pool


def _cells(shard: Shard) -> Array:
    """Each row's cell in several divisions of the rows, as (n_divisions, n_rows)."""
    strata = shard.targets.strata
    present = shard.sample.present.astype(np.int32)
    divisions = [
        np.zeros_like(strata),  # all rows together
        present,  # for each view, by whether the row has it
        2 * strata + present,  # for each view, by that and the stratum
        strata,
    ]
    return np.vstack(divisions, dtype=np.int32)


@dataclass
class _Census:
    """The lowest priorities in every cell, and the cells' total weights. Those of shards add up.

    `quotas` says, for each division of `_cells`, how many priorities each of its cells keeps.
    """

    priorities: Array
    cells: Array
    totals: Array
    quotas: list[int]

    @classmethod
    def of(cls, shard: Shard, resources: Resources, n_strata: int, size: int, seed: int) -> Self:
        cells = _cells(shard)
        totals = np.array([np.bincount(row, shard.weights, 2 * n_strata) for row in cells])
        n_views = len(shard.sample.present)
        quotas = [size]
        quotas += [min(_LEAST_PER_VIEW, size // 10)] * n_views
        quotas += [1] * n_views
        quotas += [least_per_stratum(size, n_strata)]
        return cls(shard.priorities(seed), cells, totals, quotas)._lowest()

    def __add__(self, other: Self) -> Self:
        priorities = np.concatenate([self.priorities, other.priorities])
        cells = np.hstack([self.cells, other.cells])
        return type(self)(priorities, cells, self.totals + other.totals, self.quotas)._lowest()

    def _lowest(self) -> Self:
        """The census with only the priorities that some cell's quota has room for."""
        priorities, rows = np.unique(self.priorities, return_index=True)
        kept = np.zeros(len(rows), bool)
        for cells, quota in zip(self.cells, self.quotas, strict=True):
            place_in_cell = pd.Series(rows).groupby(cells[rows]).cumcount().to_numpy()
            kept |= place_in_cell < quota
        return type(self)(priorities[kept], self.cells[:, rows[kept]], self.totals, self.quotas)


def _whole(shard: Shard, resources: Resources) -> Shard:
    return shard


def _rows_with(shard: Shard, resources: Resources, priorities: Array, seed: int) -> Shard:
    """The shard's distinct rows that have one of these priorities."""
    found = shard.take(np.flatnonzero(pd.Series(shard.priorities(seed)).isin(priorities)))
    return found.without_repeats() if len(found) else found
