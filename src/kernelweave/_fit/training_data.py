"""The first stage: rows are read into shards, and their labels are encoded."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.by_row import NO_WEIGHT, refuse_one_group
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._fit.reading import read_here, read_on_cluster
from kernelweave._fit.request import Request
from kernelweave._fit.shard import Shard
from kernelweave._kernels.specification import by_view
from kernelweave._model.drift import Ranges
from kernelweave._outcomes.outcome import Outcome, Tally
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import LocalShards, Shards
from kernelweave._transforms.stage import Transforms

_MOST_CLUSTER_STRATA = 2000  # the pool must hold some rows of each


@dataclass(frozen=True)
class Summary:
    """What is known of some rows as a whole. Those of a cluster's shards add up.

    `mass` is their total weight. `always_present` marks the tables that all of them have, and
    `ever_present` those that any has.
    """

    mass: float
    always_present: Array
    ever_present: Array
    ranges: Ranges

    @classmethod
    def of(cls, shard: Shard, resources: Resources) -> Self:
        return cls(
            mass=float(shard.weights.sum()),
            always_present=np.all(shard.sample.present, axis=1),
            ever_present=np.any(shard.sample.present, axis=1),
            ranges=Ranges.of(shard.sample),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            mass=self.mass + other.mass,
            always_present=self.always_present & other.always_present,
            ever_present=self.ever_present | other.ever_present,
            ranges=self.ranges + other.ranges,
        )


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The training rows, cut into views and with their labels encoded.

    The `shards` hold the rows of nonzero weight. `n_given` counts the others too, and `given` holds
    them all, unless they lie on a cluster. The `transforms` are yet to be fitted.
    """

    layout: Layout
    outcome: Outcome
    transforms: Transforms
    shards: Shards[Shard]
    summary: Summary
    n_strata: int
    n_given: int
    given: Shard | None

    @property
    def rows(self) -> Shard:
        """The rows of nonzero weight, for a fit in this process."""
        return self.shards.total(lambda shard, resources: shard)

    def with_rows(self, rows: Shard, resources: Resources) -> Self:
        """The same data, of which only these rows are learned from."""
        return replace(self, shards=LocalShards(rows, len(rows), resources))


def read(request: Request, X: Any, by_row: dict[str, Any], stack: ExitStack) -> TrainingData:
    """Read the arguments of `fit`. Shards on a cluster last until the stack closes."""
    if request.precomputed and request.transforms:
        raise ValueError("transforms apply to features, and precomputed kernels have none.")
    continued = request.continued
    given = None
    if request.on_cluster:
        layout, shards = read_on_cluster(request, X, by_row, request.resources, stack)
    else:
        known_layout = None if continued is None else continued.layout
        layout, local = read_here(request, X, by_row, known_layout, request.resources)
        shards = local
        given = local.part
    n_given = shards.n_rows

    tally = shards.total(_tally)
    outcome = _learn_outcome(request, tally)
    refuse_one_group(np.array(shards.total(_two_groups)))
    shards = shards.derive(_encoded, outcome).recounted()
    if not shards.n_rows:
        raise ValueError(NO_WEIGHT)

    summary = shards.total(Summary.of)
    if continued is None and not summary.ever_present.all():
        empty_table = summary.ever_present.argmin()
        refuse_empty_view(layout.names[layout.table_views()[empty_table]])
    return TrainingData(
        layout=layout,
        outcome=outcome,
        transforms=Transforms.of(by_view("transforms", request.transforms, layout, None), layout),
        shards=shards,
        summary=summary,
        n_strata=len(tally.labels),
        n_given=n_given,
        given=given,
    )


def _learn_outcome(request: Request, tally: Tally) -> Outcome:
    """The outcome once it knows the labels of all shards, and of any earlier batches."""
    if not tally.weights.any():
        raise ValueError(NO_WEIGHT)
    outcome = request.outcome
    if request.continued is not None:
        outcome = outcome.continuing(request.continued.outcome)
    outcome = outcome.learn(tally)
    if request.on_cluster and len(tally.labels) > _MOST_CLUSTER_STRATA:
        raise ValueError(
            f"y has more than {_MOST_CLUSTER_STRATA:,} classes, the most for Dask input. Is "
            "it a sample ID, or a regression target?"
        )
    return outcome


def _tally(shard: Shard, resources: Resources) -> Tally:
    return shard.targets.outcome.tally(shard.targets.values, shard.weights)


def _two_groups(shard: Shard, resources: Resources) -> list[int]:
    """Up to two of the shard's groups, which is enough to tell if all rows are in one."""
    if shard.targets.groups is None:
        return []
    return pd.unique(shard.targets.groups)[:2].tolist()


def _encoded(shard: Shard, resources: Resources, outcome: Outcome) -> Shard:
    """The rows of nonzero weight, with their labels encoded and class weights applied."""
    given = shard.targets
    shard = replace(shard, targets=outcome.encode(given.values, given.weights, given.groups))
    return shard if shard.weights.all() else shard.take(np.flatnonzero(shard.weights))
