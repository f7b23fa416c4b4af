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

_LEAST_POOL, _POOL_PER_LANDMARK = 4000, 3
_LEAST_PER_VIEW = 100


def pool_size(rank: int) -> int:
    return max(_LEAST_POOL, _POOL_PER_LANDMARK * rank)


def draw_pool(shards: Shards[Shard], n_strata: int, size: int, seed: int) -> Shard:
    """About `size` rows of hashed shards, weighted to stand for all; or all, if they are fewer."""
    if shards.n_rows <= size:
        return shards.total(_rows_with, None, seed)
    census = shards.total(_Census.of, n_strata, size, seed)
    pool = shards.total(_rows_with, census.priorities, seed).without_repeats()
    pool = pool.take(np.argsort(pool.priorities(seed)))
    weights = pool.targets.weights
    for cells, totals in zip(_cells(pool), census.totals, strict=True):  # one sweep of raking
        weights = weights * totals[cells] / np.bincount(cells, weights)[cells]
    pool.targets.weights = weights * (pool.targets.weights.sum() / weights.sum())
    return pool


def _cells(shard: Shard) -> Array:
    """Each row's cell in several divisions of the rows: none; for each view, by whether the row
    has it, and by that and the stratum; and by the stratum.
    """
    strata, present = shard.targets.strata, shard.sample.present
    return np.vstack([np.zeros_like(strata), present, 2 * strata + present, strata], dtype=np.int32)


@dataclass
class _Census:
    """The `quotas` lowest priorities in every cell, and the cells' total weights."""

    priorities: Array
    cells: Array
    totals: Array
    quotas: list[int]

    @classmethod
    def of(cls, shard: Shard, resources: Resources, n_strata: int, size: int, seed: int) -> Self:
        cells, n_views = _cells(shard), len(shard.sample.present)
        totals = [np.bincount(row, shard.targets.weights, 2 * n_strata) for row in cells]
        per_stratum = least_per_stratum(size, n_strata)
        quotas = [size, *[min(_LEAST_PER_VIEW, size // 10)] * n_views, *[1] * n_views, per_stratum]
        return cls(shard.priorities(seed), cells, np.array(totals), quotas)._lowest()

    def __add__(self, other: Self) -> Self:
        priorities, totals = np.r_[self.priorities, other.priorities], self.totals + other.totals
        return type(self)(priorities, np.c_[self.cells, other.cells], totals, self.quotas)._lowest()

    def _lowest(self) -> Self:
        priorities, rows = np.unique(self.priorities, return_index=True)
        kept = np.zeros(len(rows), bool)
        for cells, quota in zip(self.cells, self.quotas, strict=True):
            kept |= pd.Series(rows).groupby(cells[rows]).cumcount().to_numpy() < quota
        return type(self)(priorities[kept], self.cells[:, rows[kept]], self.totals, self.quotas)


def _rows_with(shard: Shard, resources: Resources, priorities: Array | None, seed: int) -> Shard:
    if priorities is None:
        return shard
    rows = np.flatnonzero(pd.Series(shard.priorities(seed)).isin(priorities))
    return shard.take(rows).without_repeats() if len(rows) else shard.take(rows)
