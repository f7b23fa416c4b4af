"""From the arguments of `fit` to shards, in this process or where a cluster holds the rows."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from kernelweave._data.by_row import group_codes, read_groups, read_weights
from kernelweave._data.join import match_rows
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import learn_layout
from kernelweave._data.sample import Sample
from kernelweave._extras import require
from kernelweave._fit.plan import Plan
from kernelweave._fit.shard import Shard
from kernelweave._outcomes.outcome import Outcome, Targets
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import LocalShards, Shards
from kernelweave._transforms.text import Text


def read_here(
    plan: Plan, X: Any, by_row: dict[str, Any], layout: Layout | None, resources: Resources
) -> tuple[Layout, LocalShards[Shard]]:
    """`layout` is that of earlier batches, if this is a later one."""
    X, by_row = match_rows(X, **by_row)
    if layout is None:
        layout, sample = learn_layout(X, plan.views, plan.precomputed, resources, _as_text(plan))
    else:  # a view that a whole batch lacks must still line up with those of other batches
        sample = layout.read(X, plan.name)
        sample.tables = [
            np.full((len(sample), width), np.nan, np.float32) if table is None else table
            for table, width in zip(sample.tables, layout.table_widths(), strict=True)
        ]
    shard = _shard(sample, by_row, plan.outcome, 0)
    if group_codes(shard.targets.groups) is None and len(shard) > 1:
        shard.targets.groups = None
    return layout, LocalShards(shard, len(shard), resources)


def read_on_cluster(
    plan: Plan, X: Any, by_row: dict[str, Any], resources: Resources, stack: ExitStack
) -> tuple[Layout, Shards[Shard]]:
    """The shards last until the stack closes."""
    require("distributed", "dask", "Dask input")
    from kernelweave._data.partitions import first_rows, pair, used_columns
    from kernelweave._runtime.dask.cluster import Cluster
    from kernelweave._runtime.dask.graph import Graph

    cluster = stack.enter_context(Cluster(resources))
    graph, used = Graph(cluster.client), used_columns(X, plan.views)
    resources.announce("Reading partitions")
    partitions, sizes = pair(graph, used, by_row, cluster.hold)
    (head,) = graph.compute([graph.add(first_rows, partitions[0])])
    if used is not X:  # the layout describes X as it was given
        head = head.reindex(columns=X.columns)
    layout = Layout.learn(match_rows(head)[0], plan.views, _as_text(plan))[0]
    parts = [graph.add(_read_partition, layout, plan.outcome, part) for part in partitions]
    return layout, cluster.shards(graph, parts, sizes)


def _as_text(plan: Plan) -> list[str]:
    by_view = plan.transforms if isinstance(plan.transforms, Mapping) else {}
    return [view for view, step in by_view.items() if isinstance(step, Text)]


def _read_partition(layout: Layout, outcome: Outcome, partition: Any) -> Shard:
    with partition.named_in_errors():
        return _shard(layout.read(partition.X, "fit"), partition.by_row, outcome, partition.start)


def _shard(sample: Sample, by_row: dict[str, Any], outcome: Outcome, start: int) -> Shard:
    """Its values are still y as it was given, as encoding them needs all the shards' labels."""
    n_rows = len(sample)
    weights = read_weights(by_row["sample_weight"], n_rows)
    y, groups = outcome.read(by_row["y"], n_rows), read_groups(by_row["groups"], n_rows)
    return Shard(sample, Targets(outcome, y, weights, groups), start + np.arange(n_rows))
