"""A bounded, uniform sample of the distinct rows of a stream: the pool, kept up batch by batch."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.identity import merge_repeats
from kernelweave._data.sample import Sample
from kernelweave._fit.shard import Shard
from kernelweave._outcomes.outcome import Outcome, Targets


@dataclass
class Reservoir:
    """The rows whose `priorities` (see `Shard`) are below `threshold`.

    The threshold falls as rows arrive, so a row that has left never comes back, and one that
    enters is new. `total_weights` are over all batches, and `pass_weights` the most in any one.
    """

    sample: Sample
    values: Array
    rows: Array
    priorities: Array
    total_weights: Array
    pass_weights: Array
    threshold: float

    @classmethod
    def empty_like(cls, batch: Shard) -> Self:
        none, nothing = batch.take(np.arange(0)), np.zeros(0)
        return cls(none.sample, none.targets.values, none.rows, nothing, nothing, nothing, 1.0)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        return self.threshold == 1

    @property
    def mass(self) -> float:
        """The weight of one pass over the stream, taking a row's return for another pass."""
        return float(self.pass_weights.sum() / self.threshold)

    def shard(self, outcome: Outcome) -> Shard:
        """The rows, weighted as in one pass."""
        weights = self.total_weights * (self.pass_weights.sum() / (self.total_weights.sum() or 1))
        return Shard(self.sample, Targets(outcome, self.values, weights), self.rows)

    def after(self, batch: Shard, capacity: int, seed: int) -> tuple[Self, Array]:
        """The reservoir once it has met a batch, and the positions in that of the rows let in."""
        priorities = batch.hashed().priorities(seed)
        rows, weights = merge_repeats(priorities, batch.targets.weights)
        known = pd.Index(self.priorities).get_indexer(priorities[rows])
        again = np.bincount(known[known >= 0], weights[known >= 0], len(self))
        totals, per_pass = self.total_weights + again, np.maximum(self.pass_weights, again)
        new = (known < 0) & (priorities[rows] < self.threshold)
        if not new.any():
            return replace(self, total_weights=totals, pass_weights=per_pass), rows[new]

        threshold = self.threshold
        if len(everyone := np.append(self.priorities, priorities[rows[new]])) > capacity:
            threshold = float(np.partition(everyone, capacity)[capacity])
        new, staying = new & (priorities[rows] < threshold), self.priorities < threshold
        stayed = self.shard(batch.targets.outcome).take(np.flatnonzero(staying))
        both = stayed + batch.take(rows[new])
        by_row = [(self.priorities, priorities[rows]), (totals, weights), (per_pass, weights)]
        priorities, totals, per_pass = (np.r_[old[staying], added[new]] for old, added in by_row)
        kept = both.sample, both.targets.values, both.rows, priorities, totals, per_pass
        return type(self)(*kept, threshold), rows[new]
