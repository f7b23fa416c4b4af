"""A sample of the rows whose size and content do not depend on how they are partitioned."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._fit.low_rank.shards import Shard, Shards
from kernelweave._runtime.resources import Resources

_LEAST_PER_CLASS, _LEAST_PER_VIEW = 20, 100


def draw_across(shards: Shards[Shard], n_classes: int, size: int, seed: int) -> Shard:
    """About `size` rows, weighted so as to stand for all. The shards' values are class codes,
    unless `n_classes` is 1.

    Each row has a ticket, and each cell (see `_kinds`) gives its quota of lowest tickets. So every
    class is there, with and without each view, if it is so anywhere.
    """
    counts = shards.total(_count, n_classes)
    by_class, having, lacking = np.split(counts, [1, (len(counts) + 1) // 2])
    least = np.clip(size // n_classes, 2, _LEAST_PER_CLASS)
    quotas = np.vstack(
        [
            np.maximum(by_class * size // shards.n_rows, least),
            np.ceil(_LEAST_PER_VIEW * having / having.sum(axis=1, keepdims=True).clip(1)),
            np.ones(lacking.shape),
        ]
    )
    # Under these limits a cell falls short of its quota less than once in 10⁹.
    limits = (quotas + 7 * np.sqrt(quotas) + 20) / counts.clip(1)
    pool = shards.total(_under, limits, seed)

    tickets, codes = _tickets(pool, seed), _codes(pool, n_classes)
    chosen, odds = np.zeros(len(pool), bool), np.zeros(len(pool))
    for kind, quota, count in zip(_kinds(pool), quotas, counts, strict=True):
        own = codes[kind]
        chosen[kind] |= pd.Series(tickets[kind]).groupby(own).rank().to_numpy() <= quota[own]
        odds[kind] = np.maximum(odds[kind], np.minimum(quota[own] / count[own], 1))
    pool, factors = pool.take(np.flatnonzero(chosen)), 1 / odds[chosen]
    pool.goal.weights = pool.goal.weights * factors / factors.mean()
    return pool


def _kinds(shard: Shard) -> Array:
    """Masks of all rows, of those with each view, and of those without. A cell is one class's
    rows of one kind.
    """
    present = shard.sample.present
    return np.vstack([np.ones(len(shard), bool), present, ~present])


def _codes(shard: Shard, n_classes: int) -> Array:
    return shard.goal.values if n_classes > 1 else np.zeros(len(shard), int)


def _tickets(shard: Shard, seed: int) -> Array:
    start = np.random.default_rng(seed).integers(2**62)
    return pd.util.hash_array(shard.rows + start) / 2.0**64


def _count(shard: Shard, resources: Resources, n_classes: int) -> Array:
    codes = _codes(shard, n_classes)
    return np.array([np.bincount(codes[kind], minlength=n_classes) for kind in _kinds(shard)])


def _under(shard: Shard, resources: Resources, limits: Array, seed: int) -> Shard:
    tickets, codes = _tickets(shard, seed), _codes(shard, limits.shape[1])
    kept = np.zeros(len(shard), bool)
    for kind, limit in zip(_kinds(shard), limits, strict=True):
        kept |= kind & (tickets <= limit[codes])
    return shard.take(np.flatnonzero(kept))
