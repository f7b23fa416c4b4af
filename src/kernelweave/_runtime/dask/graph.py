"""Tasks on partitions. `dask.delayed` would take time that grows with their number squared."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import dask.array as da
from dask.base import collections_to_expr
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client


class Graph:
    """Tasks, gathered one by one. They run on `client`, or else on the active scheduler."""

    def __init__(self, client: "Client | None" = None) -> None:
        self.tasks: dict[Hashable, object] = {}
        self._client = client
        self._token = uuid4().hex

    def pieces(self, tables: dict[str, Any]) -> dict[str, list[TaskRef]]:
        """The partitions of these Dask arrays and frames, each with all of its columns."""
        frames = {name: data for name, data in tables.items() if hasattr(data, "divisions")}
        simplified = _simplified(list(frames.values()))
        tables = tables | dict(zip(frames, simplified, strict=True))
        return {name: self._pieces(data, name) for name, data in tables.items()}

    def _pieces(self, data: Any, name: str) -> list[TaskRef]:
        if isinstance(data, da.Array) and data.ndim:
            whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            pieces = list(whole_rows.to_delayed(optimize_graph=False).ravel())
        elif hasattr(data, "divisions") and getattr(data, "ndim", 0) > 0:
            pieces = data.to_delayed(optimize_graph=False)
        else:
            raise ValueError(f"{name} must be a Dask array or frame, not {type(data).__name__}.")
        self.tasks.update(pieces[0].dask)
        return [TaskRef(piece.key) for piece in pieces]

    def add(self, function: Callable[..., object], *arguments: object) -> TaskRef:
        """Add the task function(*arguments), and return what stands for its result."""
        key = f"kernelweave-{function.__name__.strip('_')}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def compute(self, results: list[TaskRef]) -> list[Any]:
        """Run the tasks behind these results, which must be small, and fetch them."""
        key = f"kernelweave-results-{uuid4().hex}"
        gathered = Delayed(key, self.tasks | {key: Task(key, list, List(*results))})
        return gathered.compute(scheduler=self._client)


def _simplified(frames: "list[DataFrame]") -> "list[DataFrame]":
    """The same frames, reading only the columns that any of them needs.

    Optimised one by one, X and y would each run a shuffle that they share, in its own order. So
    they are simplified together, and left alone if that still makes two of any step.
    """
    if not frames:
        return frames
    from dask.dataframe import get_collection_type

    given = collections_to_expr(frames)
    simple = given.simplify()
    before = Counter(type(step).__name__ for step in given.walk())
    after = Counter(type(step).__name__ for step in simple.walk())
    if any(after[kind] > count for kind, count in before.items() if kind != "Projection"):
        return frames
    return [get_collection_type(step._meta)(step) for step in simple.operands]
