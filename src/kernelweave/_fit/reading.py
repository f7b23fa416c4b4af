"""From the arguments of `fit` to shards, in this process or where a cluster holds the rows."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelweave._checks import count_rows
from kernelweave._data.by_row import group_codes, read_groups, read_weights
from kernelweave._data.division import Training
from kernelweave._data.join import match_rows
from kernelweave._data.layout import Layout
from kernelweave._data.leaks.labels import check_for_missing_code
from kernelweave._data.precomputed import learn_layout
from kernelweave._data.sample import Sample
from kernelweave._extras import require
from kernelweave._fit.request import Request
from kernelweave._fit.shard import Shard
from kernelweave._kernels.cells import cell_converter
from kernelweave._outcomes.guess import labels_of
from kernelweave._outcomes.outcome import Outcome, Targets
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import LocalShards, Shards
from kernelweave._transforms.stage import holds_counts, image_views, transformed_views

if TYPE_CHECKING:
    from kernelweave._data.partitions import Partition


def training_of(
    X: Any, y: Any, transforms: object, kernels: object = None, is_whole: bool = True
) -> Training:
    """What the layout of X may depend on."""
    return Training(
        read_labels=lambda: labels_of(y, count_rows(X)),
        transformed=transformed_views(transforms),
        named=tuple(transforms) if isinstance(transforms, Mapping) else (),
        image_views=image_views(transforms),
        is_whole=is_whole,
        holds_counts=partial(holds_counts, transforms),
        cell_converter=partial(cell_converter, kernels, transforms),
    )


def read_here(
    request: Request, X: Any, by_row: dict[str, Any], layout: Layout | None, resources: Resources
) -> tuple[Layout, LocalShards[Shard]]:
    """The rows as one shard. `layout` is that of earlier batches, if this is a later one."""
    X, by_row = match_rows(X, **by_row)
    if layout is None:
        training = training_of(X, _labels(request, by_row), request.transforms, request.kernels)
        training = replace(training, sample_weight=by_row["sample_weight"])
        layout, sample = learn_layout(X, request.views, request.precomputed, resources, training)
        layout.announce_counts()
    else:  # a view that a whole batch lacks must still line up with those of other batches
        sample = layout.read(X, request.name)
        sample.tables = [
            layout.gaps(view, len(sample)) if table is None else table
            for view, table in enumerate(sample.tables)
        ]
    shard = _shard(sample, by_row, request.outcome, 0)
    if not request.in_batches:  # a batch may lack the other negative labels
        check_for_missing_code(shard.targets.values[shard.targets.weights > 0], "y")
    if group_codes(shard.targets.groups) is None and len(shard) > 1:
        shard.targets.groups = None
    return layout, LocalShards(shard, len(shard), resources)


def read_on_cluster(
    request: Request, X: Any, by_row: dict[str, Any], resources: Resources, stack: ExitStack
) -> tuple[Layout, Shards[Shard]]:
    """A shard for each partition, which lasts until the stack closes."""
    require("distributed", "dask", "Dask input")
    from kernelweave._data.partitions import first_rows, pair, used_columns
    from kernelweave._runtime.dask.cluster import Cluster
    from kernelweave._runtime.dask.graph import Graph

    cluster = stack.enter_context(Cluster(resources))
    graph = Graph(cluster.client)
    used = used_columns(X, request.views)
    resources.announce("Reading partitions")
    partitions, sizes = pair(graph, used, by_row, cluster.hold)
    (head,) = graph.compute([graph.add(first_rows, partitions[0])])
    # The layout describes X as it was given.
    rows = head.X if used is X else head.X.reindex(columns=X.columns)
    rows, _ = match_rows(rows)
    y = _labels(request, head.by_row)
    training = training_of(rows, y, request.transforms, request.kernels, is_whole=False)
    layout, _ = Layout.learn(rows, request.views, training)
    layout.announce_counts()
    parts = [graph.add(_read_partition, layout, request.outcome, part) for part in partitions]
    return layout, cluster.shards(graph, parts, sizes)


def _labels(request: Request, by_row: dict[str, Any]) -> Any:
    """y, unless the estimator ignores it."""
    return by_row["y"] if request.outcome.offers else None


def _read_partition(layout: Layout, outcome: Outcome, partition: "Partition") -> Shard:
    with partition.named_in_errors():
        return _shard(layout.read(partition.X, "fit"), partition.by_row, outcome, partition.start)


def _shard(sample: Sample, by_row: dict[str, Any], outcome: Outcome, start: int) -> Shard:
    """A shard whose values are still y as it was given, as encoding needs every shard's labels."""
    n_rows = len(sample)
    weights = read_weights(by_row["sample_weight"], n_rows)
    y = outcome.read(by_row["y"], n_rows)
    groups = read_groups(by_row["groups"], n_rows)
    return Shard(sample, Targets(outcome, y, weights, groups), start + np.arange(n_rows))
