"""A bounded, uniform sample of the distinct rows of a stream."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._fit.goals import Goal
from kernelweave._fit.low_rank.shards import Shard


@dataclass
class Reservoir:
    """The rows whose `hashes`, numbers from 0 to 1 that follow their content, are below `level`.

    The level falls as rows arrive, so a row that has left never comes back, and one that enters
    is new. `shown` is each row's weight over all batches, and `once` its most in any one batch.
    """

    sample: Sample
    values: Array
    rows: Array
    hashes: Array
    shown: Array
    once: Array
    level: float

    @classmethod
    def empty_like(cls, batch: Shard) -> Self:
        none, nothing = batch.take(np.arange(0)), np.zeros(0)
        return cls(none.sample, none.goal.values, none.rows, nothing, nothing, nothing, 1.0)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        return self.level == 1

    @property
    def mass(self) -> float:
        """The weight of one pass over the stream, taking a row's return for another pass."""
        return float(self.once.sum() / self.level)

    def shard(self, goal: Goal) -> Shard:
        """The rows, weighted as in one pass. `goal` is that of any batch."""
        weights = self.shown * (self.once.sum() / (self.shown.sum() or 1))
        goal = replace(goal, values=self.values, weights=weights)
        return Shard(self.sample, goal, self.rows, self.hashes)

    def after(self, batch: Shard, capacity: int, seed: int) -> tuple[Self, Array]:
        """The reservoir once it has met a batch, and the positions in that of the rows let in."""
        hashes = _hashes(batch, seed)
        low = np.flatnonzero(hashes < self.level)
        distinct, firsts, sets = np.unique(hashes[low], return_index=True, return_inverse=True)
        weights = np.bincount(sets, batch.goal.weights[low])
        known = pd.Index(self.hashes).get_indexer(distinct)
        again, here = np.zeros(len(self)), known >= 0
        again[known[here]] = weights[here]
        met = replace(self, shown=self.shown + again, once=np.maximum(self.once, again))
        if here.all():
            return met, low[:0]

        level = self.level
        if len(everyone := np.append(self.hashes, distinct[~here])) > capacity:
            level = float(np.partition(everyone, capacity)[capacity])
        new = np.flatnonzero(~here & (distinct < level))
        new, staying = new[np.argsort(firsts[new])], np.flatnonzero(self.hashes < level)
        entering = low[firsts[new]]
        added = replace(batch.take(entering), keys=distinct[new])
        both = met.shard(batch.goal).take(staying) + added
        assert both.keys is not None
        shown, once = (np.append(own[staying], weights[new]) for own in (met.shown, met.once))
        kept = type(self)(both.sample, both.goal.values, both.rows, both.keys, shown, once, level)
        return kept, entering


def _hashes(batch: Shard, seed: int) -> Array:
    columns = np.column_stack([batch.sample.keys(seed), batch.goal.values])
    bits = pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()
    return (bits >> np.uint64(11)) / 2.0**53
