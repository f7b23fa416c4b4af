"""A fitted model on Dask input. Any of Dask's schedulers can run this."""

from collections.abc import Callable
from copy import copy
from typing import Any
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
from kernelweave._estimators.base import fitted_model
from kernelweave._runtime.dask.graph import Graph

_ALIKE = (
    "To predict lazily from a dict, its tables must all be Dask's, with the same partitions. "
    "Join them into one Dask array or frame."
)


def lazy_result(model: Any, method: str, X: Any, *args: Any, **kwargs: Any) -> da.Array:
    """model.method(X), with a chunk for each partition of X."""
    named = is_tables(X)
    tables = dict(X) if named else {"X": _needed(model, X)}
    if not all(map(is_lazy, tables.values())):
        raise ValueError(_ALIKE)
    if all(isinstance(table, da.Array) and np.isfinite(table.size) for table in tables.values()):
        rows = next(iter(tables.values())).chunks[0]
        if any(len(table) != sum(rows) for table in tables.values()):
            raise ValueError(f"The views differ in their number of rows. {_ALIKE}")
        tables = {name: table.rechunk({0: rows}) for name, table in tables.items()}
    graph = Graph()
    pieces = list(graph.pieces(tables).values())
    if len(set(map(len, pieces))) > 1:
        raise ValueError(_ALIKE)

    # One made-up row gives the result's type and shape, and any error about the columns, now.
    blank = {name: _blank_row(table) for name, table in tables.items()}
    here = copy(model).set_params(device="cpu")  # only the workers need the device
    empty = getattr(here, method)(blank if named else blank["X"], *args, **kwargs)[:0]
    shipped, views = _shipped(graph, model), list(tables) if named else None
    name, first = f"{method}-{uuid4().hex}", next(iter(tables.values()))
    for k, parts in enumerate(zip(*pieces, strict=True)):
        key = name, k, *[0] * (empty.ndim - 1)
        graph.tasks[key] = Task(key, _call, shipped, method, args, kwargs, empty, views, *parts)
    lengths = first.chunks[0] if isinstance(first, da.Array) else (np.nan,) * len(pieces[0])
    return da.Array(graph.tasks, name, (lengths, *zip(empty.shape[1:])), meta=empty)


def _needed(model: Any, X: Any) -> Any:
    """Only the columns of the model's views, if X is a frame with the columns of `fit`."""
    layout = fitted_model(model).layout
    if list(getattr(X, "columns", ())) != layout.column_names:
        return X
    return used_columns(X, layout.views)


def _blank_row(table: Any) -> Any:
    if isinstance(table, da.Array):
        return np.zeros((1, *table.shape[1:]))
    if table.ndim == 2 and table._meta.select_dtypes(exclude=["number", "bool"]).shape[1]:
        return table.head(1, npartitions=-1)  # no zero stands for a date or a list
    columns = table.columns if table.ndim == 2 else [table.name]
    return pd.DataFrame(np.zeros((1, len(columns))), columns=columns)


def _shipped(graph: Graph, model: Any) -> TaskRef:
    """A copy of the model that uses one thread, because Dask runs a task on each of its threads."""
    pickled = cloudpickle.dumps(copy(model).set_params(n_jobs=1))
    return graph.add(cloudpickle.loads, pickled)


def _call(
    model: Any, method: str, args: Any, kwargs: Any, empty: Array, views: Any, *tables: Any
) -> Array:
    if not any(table.shape[0] for table in tables):
        return empty
    if views is None:
        return getattr(model, method)(*tables, *args, **kwargs)
    check_same_ids(X := dict(zip(views, tables, strict=True)))
    return getattr(model, method)(without_ids(X), *args, **kwargs)


def summaries(
    model: Any, summarise: Callable[[Any, Array, Any], Any], X: Any, y: Any, sample_weight: Any
) -> list[Array]:
    """Each result of summarise(y, predictions, weights), over the partitions that have weight."""
    graph = Graph()
    partitions = pair(graph, _needed(model, X), {"y": y, "sample_weight": sample_weight})[0]
    shipped = _shipped(graph, model)
    found = graph.compute([graph.add(_summary, summarise, shipped, part) for part in partitions])
    if not any(found):
        raise ValueError(NO_WEIGHT)
    return [np.array(values) for values in zip(*filter(None, found), strict=True)]


def _summary(summarise: Callable[..., Any], model: Any, partition: Partition) -> Any:
    with partition.named_in_errors():
        predicted = model.predict(partition.X)
        weights = read_weights(partition.by_row["sample_weight"], len(predicted))
        return summarise(partition.by_row["y"], predicted, weights) if weights.any() else None
