"""Keeping up a stream's reservoir, which is its pool, batch by batch."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.identity import merge_repeats
from kernelweave._fit.shard import Shard
from kernelweave._model.stream import Reservoir
from kernelweave._outcomes.outcome import Outcome, Targets


def empty_reservoir(batch: Shard) -> Reservoir:
    """A reservoir with no rows yet, for rows like these."""
    none = batch.take(np.arange(0))
    nothing = np.zeros(0)
    return Reservoir(
        sample=none.sample,
        values=none.targets.values,
        rows=none.rows,
        priorities=nothing,
        total_weights=nothing,
        pass_weights=nothing,
        threshold=1.0,
    )


def rows_of(reservoir: Reservoir, outcome: Outcome) -> Shard:
    """The reservoir's rows, weighted as in one pass over the stream."""
    total = reservoir.total_weights.sum() or 1
    weights = reservoir.total_weights * (reservoir.pass_weights.sum() / total)
    return Shard(reservoir.sample, Targets(outcome, reservoir.values, weights), reservoir.rows)


def admit(reservoir: Reservoir, batch: Shard, capacity: int, seed: int) -> tuple[Reservoir, Array]:
    """The reservoir once it has met a batch, and the positions in the batch of the rows let in."""
    priorities = batch.hashed().priorities(seed)
    rows, weights = merge_repeats(priorities, batch.weights)
    priorities = priorities[rows]

    places = pd.Index(reservoir.priorities).get_indexer(priorities)
    is_known = places >= 0
    again = np.bincount(places[is_known], weights[is_known], len(reservoir))
    total_weights = reservoir.total_weights + again
    pass_weights = np.maximum(reservoir.pass_weights, again)
    enters = ~is_known & (priorities < reservoir.threshold)
    if not enters.any():
        heavier = replace(reservoir, total_weights=total_weights, pass_weights=pass_weights)
        return heavier, rows[enters]

    threshold = reservoir.threshold
    contenders = np.append(reservoir.priorities, priorities[enters])
    if len(contenders) > capacity:
        threshold = float(np.partition(contenders, capacity)[capacity])
    enters &= priorities < threshold
    stays = reservoir.priorities < threshold
    staying = rows_of(reservoir, batch.targets.outcome).take(np.flatnonzero(stays))
    both = staying + batch.take(rows[enters])
    renewed = Reservoir(
        sample=both.sample,
        values=both.targets.values,
        rows=both.rows,
        priorities=np.append(reservoir.priorities[stays], priorities[enters]),
        total_weights=np.append(total_weights[stays], weights[enters]),
        pass_weights=np.append(pass_weights[stays], weights[enters]),
        threshold=threshold,
    )
    return renewed, rows[enters]
