"""The one way from an estimator's plan and its data to a model: read, solve and calibrate."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._data.by_row import NO_WEIGHT, refuse_one_group
from kernelweave._data.layout import refuse_empty_view
from kernelweave._fit.plan import Job, Plan
from kernelweave._fit.reading import read_here, read_on_cluster
from kernelweave._fit.routes import BATCHES, CLUSTER, route_by_size, route_for
from kernelweave._fit.shard import Shard
from kernelweave._kernels.specification import by_view
from kernelweave._model.drift import Ranges
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut, Outcome, Tally
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.stage import Transforms

_MOST_CLUSTER_STRATA = 2000  # the pool must hold some rows of each


def fit_model(
    plan: Plan,
    X: Any,
    by_row: dict[str, Any],
    resources: Resources,
    earlier: Model | None = None,
    batches: bool = False,
) -> tuple[Model, HeldOut | None]:
    """The model, and the held-out scores that it was calibrated on.

    `by_row` holds y, sample_weight and groups. With `batches`, they add to the `earlier` model.
    """
    route = route_for(plan, X, batches)
    with resources, ExitStack() as stack:
        if route == CLUSTER:
            given, (layout, shards) = None, read_on_cluster(plan, X, by_row, resources, stack)
        else:
            known = earlier.layout if batches and earlier is not None else None
            layout, shards = read_here(plan, X, by_row, known, resources)
            given = shards.part
        if route == BATCHES and earlier is not None and not earlier.takes_batches:
            earlier = None
            warn(
                "partial_fit starts afresh, and forgets what fit learned: it can only go on from "
                "a low-rank model with shared kernel weights. Set rank to a number before fit."
            )
        continued = earlier if route == BATCHES else None
        outcome = plan.outcome.continuing(continued.outcome) if continued else plan.outcome

        tally = shards.total(_tally)
        if not tally.weights.any():
            raise ValueError(NO_WEIGHT)
        outcome, n_given = outcome.learn(tally), shards.n_rows
        if route == CLUSTER and len(tally.labels) > _MOST_CLUSTER_STRATA:
            raise ValueError(
                f"y has more than {_MOST_CLUSTER_STRATA:,} classes, the most for Dask input. Is "
                "it a sample ID, or a regression target?"
            )
        refuse_one_group(np.array(shards.total(_two_groups)))
        shards = shards.derive(_encoded, outcome).recounted()
        if not shards.n_rows:
            raise ValueError(NO_WEIGHT)
        summary = shards.total(_Summary.of)
        if not continued and not summary.ever_present.all():
            refuse_empty_view(layout.names[layout.table_views()[summary.ever_present.argmin()]])

        transforms = Transforms.of(by_view("transforms", plan.transforms, layout, None), layout)
        route = route or route_by_size(plan, shards.n_rows)
        counts = len(tally.labels), n_given, summary.mass
        job = Job(
            plan, route, layout, outcome, shards, *counts, transforms, earlier, resources, given
        )
        solution = plan.method.solve(job)

    outcome = solution.outcome.calibrated(solution.held_out, plan.calibrate)
    always = summary.always_present & (continued.always_present if continued else True)
    parts = solution.transforms, outcome, solution.predictor, always, solution.record
    ranges: Ranges | None = summary.ranges
    if continued:
        ranges = continued.ranges and continued.ranges + summary.ranges
    return Model(layout, *parts, solution.stream, ranges), solution.held_out


def _tally(shard: Shard, resources: Resources) -> Tally:
    return shard.targets.outcome.tally(shard.targets.values, shard.targets.weights)


def _two_groups(shard: Shard, resources: Resources) -> list[int]:
    return [] if shard.targets.groups is None else pd.unique(shard.targets.groups)[:2].tolist()


def _encoded(shard: Shard, resources: Resources, outcome: Outcome) -> Shard:
    """The rows of nonzero weight, with their labels encoded and class weights applied."""
    given = shard.targets
    shard = replace(shard, targets=outcome.encode(given.values, given.weights, given.groups))
    weights = shard.targets.weights
    return shard if weights.all() else shard.take(np.flatnonzero(weights))


@dataclass
class _Summary:
    """The rows' total weight, the tables that all and that any have, and the columns' ranges."""

    mass: float
    always_present: Array
    ever_present: Array
    ranges: Ranges

    @classmethod
    def of(cls, shard: Shard, resources: Resources) -> Self:
        mass, sample = float(shard.targets.weights.sum()), shard.sample
        return cls(mass, np.all(sample.present, 1), np.any(sample.present, 1), Ranges.of(sample))

    def __add__(self, other: Self) -> Self:
        always = self.always_present & other.always_present
        ever = self.ever_present | other.ever_present
        return type(self)(self.mass + other.mass, always, ever, self.ranges + other.ranges)
