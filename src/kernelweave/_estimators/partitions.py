"""Dask input as `fit` receives it: read where it lies, with a pool of rows brought here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from kernelweave._arrays import Array
from kernelweave._data.join import is_tables, match_rows
from kernelweave._data.layout import Layout
from kernelweave._data.partitions import Partition, pair
from kernelweave._estimators.inputs import (
    Training,
    class_factors,
    group_codes,
    read_labels,
    read_targets,
    read_weights,
    refuse_one_group,
)
from kernelweave._fit.goals import Goal
from kernelweave._fit.low_rank.fit import pool_size
from kernelweave._fit.low_rank.shards import Shard
from kernelweave._kernels.specification import is_precomputed
from kernelweave._runtime.dask.cluster import Cluster
from kernelweave._runtime.dask.graph import Graph
from kernelweave._runtime.dask.pool import draw_across
from kernelweave._runtime.dask.worker import Allowance
from kernelweave._runtime.resources import Resources

_MOST_CLASSES = 2000  # the pool must hold some rows of each


@contextmanager
def read_partitions(model: Any, X: Any, by_row: Any, resources: Resources) -> Iterator[Training]:
    """The pool, with class weights applied, and all the rows as its `shards`."""
    model._check_flags()
    if model.rank is None or is_precomputed(model.kernels):
        raise ValueError(
            "Dask input gets a low-rank fit on features, so rank=None and precomputed kernels do "
            "not apply. Set rank to a number or 'auto'; or pass X.compute(), if it fits in memory."
        )
    allowance = Allowance(uuid4().hex, model.n_jobs, model.max_memory, model.device)
    with Cluster(allowance) as cluster:
        yield _read(model, cluster, X, resources, by_row)


def _read(model: Any, cluster: Cluster, X: Any, resources: Resources, by_row: Any) -> Training:
    resources.announce("Reading partitions")
    labelled = is_classifier(model)
    read_y = read_labels if labelled else read_targets if is_regressor(model) else _no_labels
    graph = Graph()
    partitions, sizes = pair(graph, X, by_row, cluster.hold)
    (head,) = graph.compute([graph.add(_head, partitions[0])])
    layout = model._learn_layout(match_rows(head)[0], resources)[0]
    parts = [graph.add(_shard, layout, read_y, partition) for partition in partitions]
    shards = cluster.shards(graph, parts, sizes)
    census = shards.total(_Census.of, labelled)

    refuse_one_group(census.groups)
    factors = np.ones(len(census.classes))
    if labelled and model.class_weight is not None and census.totals.any():
        factors = class_factors(model.class_weight, census.classes, census.totals)
    if not (kept := factors * census.totals > 0).any():
        raise ValueError("Every row has a weight of zero; at least one must be positive.")
    shards = shards.derive(_weighted, census.classes if labelled else None, factors, kept)
    shards = shards.without_empty()

    size = pool_size(model._rank(layout, resources))
    pool = draw_across(shards, int(kept.sum()), size, model._seed())
    y = census.classes[kept][pool.goal.values] if labelled else pool.goal.values
    goal, extent = pool.goal, (sum(sizes), float(factors @ census.totals))
    return Training(layout, pool.sample, y, goal.weights, goal.groups, pool.rows, shards, extent)


def _head(partition: Partition) -> Any:
    if is_tables(X := partition.X):
        return {name: _head(replace(partition, X=table)) for name, table in X.items()}
    return X.iloc[:1] if isinstance(X, pd.DataFrame | pd.Series) else X[:1]


def _no_labels(y: None, n_rows: int) -> Array:
    return np.zeros(n_rows)


def _shard(layout: Layout, read_y: Callable[[Any, int], Array], partition: Partition) -> Shard:
    by_row, n_rows = partition.by_row, partition.n_rows
    with partition.named_in_errors():
        sample, y = layout.read(partition.X, "fit"), read_y(by_row["y"], n_rows)
        weights = read_weights(by_row["sample_weight"], n_rows)
        goal = Goal(y, weights, _groups(by_row["groups"], n_rows))
    return Shard(sample, goal, partition.start + np.arange(n_rows))


def _groups(groups: Any, n_rows: int) -> Array | None:
    """Numbers on which all partitions agree. Groups that share one are held out together."""
    if groups is None:
        return None
    codes, names = group_codes(groups, n_rows)
    texts = np.array([str(name).removesuffix(".0") for name in names], object)
    return (pd.util.hash_array(texts) >> 20).astype(np.int64)[codes]


@dataclass
class _Census:
    """The classes with their total weights, and up to two of the groups."""

    classes: Array
    totals: Array
    groups: Array

    @classmethod
    def of(cls, shard: Shard, resources: Resources, labelled: bool) -> Self:
        goal = shard.goal
        groups = np.arange(0) if goal.groups is None else goal.groups
        return cls._tally(goal.values if labelled else np.zeros(len(shard)), goal.weights, groups)

    def __add__(self, other: Self) -> Self:
        if isinstance(self.classes[0], str) != isinstance(other.classes[0], str):
            raise ValueError(
                "Unknown label type: y mixes text and other values. Use y.astype(str)."
            )
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return self._tally(*map(np.concatenate, pairs))

    @classmethod
    def _tally(cls, labels: Array, weights: Array, groups: Array) -> Self:
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has more than {_MOST_CLASSES:,} classes, the most for Dask input. Is it a "
                "sample ID, or a regression target?"
            )
        return cls(classes, np.bincount(codes, weights), pd.unique(groups)[:2])


def _weighted(
    shard: Shard, resources: Resources, classes: Array | None, factors: Array, kept: Array
) -> Shard:
    """The rows of nonzero weight, with codes among the `kept` classes for labels."""
    goal = shard.goal
    if classes is not None:
        codes = classes.searchsorted(goal.values)
        goal = Goal((kept.cumsum() - 1)[codes], goal.weights * factors[codes], goal.groups)
    shard = replace(shard, goal=goal)
    return shard if goal.weights.all() else shard.take(np.flatnonzero(goal.weights))
