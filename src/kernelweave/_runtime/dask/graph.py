"""Tasks on partitions. `dask.delayed` would take time that grows with their number squared."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import dask.array as da
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef


class Graph:
    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid4().hex

    def pieces(self, data: Any, name: str) -> list[TaskRef]:
        """A Dask array's or frame's partitions, each with all of its columns."""
        # Optimised one by one, X and y would each run a shuffle that they share, in its own order.
        if isinstance(data, da.Array) and data.ndim:
            whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            pieces = list(whole_rows.to_delayed(optimize_graph=False).ravel())
        elif hasattr(data, "divisions") and getattr(data, "ndim", 0) > 0:
            pieces = data.to_delayed(optimize_graph=False)
        else:
            raise ValueError(f"{name} must be a Dask array or frame, not {type(data).__name__}.")
        self.tasks.update(pieces[0].dask)
        return [TaskRef(piece.key) for piece in pieces]

    def add(self, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = f"kernelweave-{function.__name__.strip('_')}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def compute(self, results: list[TaskRef]) -> list[Any]:
        """Small results, from the active scheduler."""
        key = f"kernelweave-results-{uuid4().hex}"
        return Delayed(key, self.tasks | {key: Task(key, list, List(*results))}).compute()
