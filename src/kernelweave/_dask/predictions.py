"""A fitted model on Dask input. Any of Dask's schedulers can run this."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from kernelweave._arrays import Array
from kernelweave._dask import is_lazy
from kernelweave._dask.pairing import Partition, check_same_ids, paired, pieces_of, without_ids
from kernelweave._views.join import is_tables

_ALIKE = (
    "To predict lazily from a dict, its tables must all be Dask's, with the same partitions. "
    "Join them into one Dask array or frame."
)


def lazy_result(model: Any, method: str, X: Any, *args: Any, **kwargs: Any) -> da.Array:
    """model.method(X), with a chunk for each partition of X."""
    named = is_tables(X)
    tables = dict(X) if named else {"X": X}
    if not all(map(is_lazy, tables.values())):
        raise ValueError(_ALIKE)
    if all(isinstance(own, da.Array) and np.isfinite(own.size) for own in tables.values()):
        rows = next(iter(tables.values())).chunks[0]
        if any(len(own) != sum(rows) for own in tables.values()):
            raise ValueError(f"The views differ in their number of rows. {_ALIKE}")
        tables = {name: own.rechunk({0: rows}) for name, own in tables.items()}
    pieces = [pieces_of(own, name) for name, own in tables.items()]
    if len(set(map(len, pieces))) > 1:
        raise ValueError(_ALIKE)

    # One made-up row gives the result's type and shape, and any error about the columns, now.
    blank = {name: _blank_row(own) for name, own in tables.items()}
    empty = getattr(model, method)(blank if named else blank["X"], *args, **kwargs)[:0]
    call = dask.delayed(partial(_call, method, args, kwargs, named, empty), name=method)
    shipped, first = _shipped(model), next(iter(tables.values()))
    lengths = first.chunks[0] if isinstance(first, da.Array) else [np.nan] * len(pieces[0])
    chunks = [
        da.from_delayed(
            call(shipped, dict(zip(tables, own, strict=True))),
            (length, *empty.shape[1:]),
            meta=empty,
        )
        for length, *own in zip(lengths, *pieces, strict=True)
    ]
    return da.concatenate(chunks)


def _blank_row(table: Any) -> Any:
    if isinstance(table, da.Array):
        return np.zeros((1, *table.shape[1:]))
    columns = table.columns if table.ndim == 2 else [table.name]
    return pd.DataFrame(np.zeros((1, len(columns))), columns=columns)


def _shipped(model: Any) -> Delayed:
    """The model as it is now, on one thread, as Dask runs a task on each of its own."""
    pickled = cloudpickle.dumps(copy(model).set_params(n_jobs=1))
    return dask.delayed(cloudpickle.loads)(pickled)


def _call(
    method: str, args: Any, kwargs: Any, named: bool, empty: Array, model: Any, tables: Any
) -> Array:
    check_same_ids(tables)
    if not any(table.shape[0] for table in tables.values()):
        return empty
    return getattr(model, method)(without_ids(tables) if named else tables["X"], *args, **kwargs)


def summaries(
    model: Any, summarise: Callable[[Any, Array, Any], Any], X: Any, y: Any, sample_weight: Any
) -> list[Any]:
    """summarise(y, predictions, sample_weight) of each partition."""
    summary, shipped = dask.delayed(partial(_summary, summarise)), _shipped(model)
    with paired(X, y=y, sample_weight=sample_weight) as (partitions, _):
        return list(dask.compute(*(summary(shipped, own) for own in partitions)))


def _summary(summarise: Callable[..., Any], model: Any, partition: Partition) -> Any:
    with partition.named_in_errors():
        by_row = partition.by_row
        return summarise(by_row["y"], model.predict(partition.X), by_row["sample_weight"])
