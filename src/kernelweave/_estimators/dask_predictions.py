"""A fitted model on Dask input. Any of Dask's schedulers can run this."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias
from uuid import uuid4

import cloudpickle
import dask.array as da
import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from kernelweave._arrays import Array
from kernelweave._data.by_row import NO_WEIGHT, read_weights
from kernelweave._data.frames import is_lazy
from kernelweave._data.join import is_tables
from kernelweave._data.partitions import Partition, check_same_ids, pair, used_columns, without_ids
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._runtime.dask.graph import Graph

_ALIKE = (
    "To predict lazily from a dict, its tables must all be Dask's, with the same partitions. "
    "Join them into one Dask array or frame."
)


# Some sums over a partition, from its y as given, its predictions and its rows' weights.
Summarise: TypeAlias = Callable[[Any, Array, Array], list[Array | float]]


@dataclass(frozen=True)
class Call:
    """A method of an estimator, by name, with its arguments after X."""

    method: str
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def __call__(self, estimator: Estimator, X: Any) -> Array:
        return getattr(estimator, self.method)(X, *self.args, **self.kwargs)


def lazy_result(estimator: Estimator, call: Call, X: Any) -> da.Array:
    """The result of a call on X, with a chunk for each of its partitions."""
    views = list(X) if is_tables(X) else None
    tables = _alike({"X": _needed(estimator, X)} if views is None else dict(X))
    graph = Graph()
    pieces = list(graph.pieces(tables).values())
    if len(set(map(len, pieces))) > 1:
        raise ValueError(_ALIKE)

    # One made-up row gives the result's type and shape, and any error about the columns, now.
    blank = {name: _blank_row(table) for name, table in tables.items()}
    here = copy(estimator).set_params(device="cpu")  # only the workers need the device
    empty = call(here, blank["X"] if views is None else blank)[:0]

    shipped = _shipped(graph, estimator)
    name = f"{call.method}-{uuid4().hex}"
    other_axes = (0,) * (empty.ndim - 1)
    for position, parts in enumerate(zip(*pieces, strict=True)):
        key = (name, position, *other_axes)
        graph.tasks[key] = Task(key, _on_partition, shipped, call, empty, views, *parts)

    first = next(iter(tables.values()))
    lengths = first.chunks[0] if isinstance(first, da.Array) else (np.nan,) * len(pieces[0])
    other_chunks = [(size,) for size in empty.shape[1:]]
    return da.Array(graph.tasks, name, (lengths, *other_chunks), meta=empty)


def _alike(tables: dict[str, Any]) -> dict[str, Any]:
    """Dask's tables, with the same chunks of rows if they are all arrays of known size."""
    if not all(map(is_lazy, tables.values())):
        raise ValueError(_ALIKE)
    if not all(isinstance(one, da.Array) and np.isfinite(one.size) for one in tables.values()):
        return tables
    chunks = next(iter(tables.values())).chunks[0]
    if any(len(table) != sum(chunks) for table in tables.values()):
        raise ValueError(f"The views differ in their number of rows. {_ALIKE}")
    return {name: table.rechunk({0: chunks}) for name, table in tables.items()}


def _needed(estimator: Estimator, X: Any) -> Any:
    """X with only the columns of the model's views, if it is a frame with the columns of `fit`."""
    layout = fitted_model(estimator).layout
    if list(getattr(X, "columns", ())) != layout.column_names:
        return X
    return used_columns(X, layout.views)


def _blank_row(table: Any) -> Array | pd.DataFrame:
    if isinstance(table, da.Array):
        return np.zeros((1, *table.shape[1:]))
    if table.ndim == 2 and table._meta.select_dtypes(exclude=["number", "bool"]).shape[1]:
        return table.head(1, npartitions=-1)  # no zero stands for a date or a list
    columns = table.columns if table.ndim == 2 else [table.name]
    return pd.DataFrame(np.zeros((1, len(columns))), columns=columns)


def _shipped(graph: Graph, estimator: Estimator) -> TaskRef:
    """A copy of the estimator that uses one thread, as Dask runs a task on each of its threads."""
    pickled = cloudpickle.dumps(copy(estimator).set_params(n_jobs=1))
    return graph.add(cloudpickle.loads, pickled)


def _on_partition(
    estimator: Estimator, call: Call, empty: Array, views: list[str] | None, *tables: Any
) -> Array:
    """The result on one partition of X, or of each of its views."""
    if not any(table.shape[0] for table in tables):
        return empty
    if views is None:
        return call(estimator, tables[0])
    X = dict(zip(views, tables, strict=True))
    check_same_ids(X)
    return call(estimator, without_ids(X))


def summaries(
    estimator: Estimator, summarise: Summarise, X: Any, y: Any, sample_weight: Any
) -> list[Array]:
    """Each of the sums that `summarise` gives, with an entry for each partition that has weight."""
    graph = Graph()
    partitions, _ = pair(graph, _needed(estimator, X), {"y": y, "sample_weight": sample_weight})
    shipped = _shipped(graph, estimator)
    results = graph.compute([graph.add(_summary, summarise, shipped, part) for part in partitions])
    found = [sums for sums in results if sums is not None]
    if not found:
        raise ValueError(NO_WEIGHT)
    return [np.array(by_partition) for by_partition in zip(*found, strict=True)]


def _summary(
    summarise: Summarise, estimator: Estimator, partition: Partition
) -> list[Array | float] | None:
    with partition.named_in_errors():
        predicted = estimator.predict(partition.X)
        weights = read_weights(partition.by_row["sample_weight"], len(predicted))
        return summarise(partition.by_row["y"], predicted, weights) if weights.any() else None
