"""Shards as futures on the active client."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from typing import Self
from uuid import uuid4
from weakref import WeakSet

import cloudpickle
import dask
from dask.task_spec import TaskRef
from distributed import Future, get_client, get_worker, wait, worker_client

from kernelweave._runtime.dask import worker
from kernelweave._runtime.dask.graph import Graph
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Made, Part, Shards

_FAN_IN = 8


class Cluster:
    """One fit's tasks. However the fit ends, none of them or of their results is left."""

    def __init__(self, resources: Resources) -> None:
        try:
            self.client = get_client()
        except ValueError:
            raise ValueError(
                "A fit on Dask input runs on a cluster, and no client is active. Start one with "
                "distributed.Client(), or pass X.compute() if the rows fit in memory."
            ) from None
        n_jobs, max_memory, device = resources.settings
        self._allowance = worker.Allowance(uuid4().hex, n_jobs, max_memory, device)
        self._futures = WeakSet[Future]()
        self._held: list[Future] = []

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        # A fit that is itself a task gives up its thread, for which its own tasks may be waiting.
        if _is_task():
            self._stack.enter_context(worker_client())
        return self

    def __exit__(self, *_: object) -> None:
        # A traceback would keep them alive. The scheduler cancels whatever nobody wants.
        with self._stack:
            for future in list(self._futures):
                future.release()

    def hold(self, graph: Graph, results: list[TaskRef]) -> None:
        """Compute these results and keep them, in place of all the graph's tasks so far."""
        self._held = self._start(graph, results)
        graph.tasks = {future.key: future for future in self._held}

    def shards(self, graph: Graph, parts: list[TaskRef], sizes: list[int]) -> "DaskShards[Part]":
        """Start making the parts, and release the results of `hold`, which only they need."""
        shards = DaskShards[Part](self, self._start(graph, parts), sizes)
        for future in self._held:
            future.release()
        return shards

    def _start(self, graph: Graph, results: list[TaskRef]) -> list[Future]:
        futures = self.client.get(graph.tasks, [result.key for result in results], sync=False)
        self._futures.update(futures)
        return futures

    def job(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Future:
        """Send a function and its arguments as a task: scattered data is lost with its worker."""
        pickled = cloudpickle.dumps((self._allowance, function, arguments))
        # The landmarks' whiteners alone pass the size at which Dask advises against this.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.map("job", worker.Call, [pickled])[0]

    def map(
        self,
        name: str,
        function: Callable[..., object],
        *items: Sequence[object],
        home: str | None = None,
        **options: object,
    ) -> list[Future]:
        """Start a task for each item. They run on the worker `home`, if it still lives."""
        if home is not None:
            options |= {"workers": [home], "allow_other_workers": True}
        key = f"kernelweave-{name}"
        futures = self.client.map(function, *items, key=key, pure=False, **options)
        self._futures.update(futures)
        return futures

    def sum(self, terms: list[Future], home: str | None = None) -> Future:
        """Start adding up these results, a few at a time."""
        while len(terms) > 1:
            batches = [terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN)]
            # Sums go first, so that terms do not pile up.
            terms = self.map("sum", worker.add, batches, home=home, priority=1)
        return terms[0]


def _is_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


@dataclass
class DaskShards(Shards[Part]):
    """Parts that lie on the workers of a cluster.

    `sizes` holds the parts' numbers of rows, and `makers` the job that made each.
    """

    cluster: Cluster
    parts: list[Future]
    sizes: list[int]
    makers: dict[int, Future] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.n_rows = sum(self.sizes)

    def derive(self, make: Callable[..., Made], *arguments: object) -> "DaskShards[Made]":
        cluster = self.cluster
        made: dict[int, Future] = {}
        makers: dict[int, Future] = {}
        job = cluster.job(make, arguments)
        for home, held in self._homes(balanced=True).items():
            # Dask drops spare copies of a result, which would then travel again for each pass.
            own_job = cluster.map("copy", copy, [job], home=home)[0]
            makers.update(dict.fromkeys(held, own_job))
            parts = [self.parts[k] for k in held]
            jobs = [own_job] * len(held)
            futures = cluster.map(make.__name__, worker.derive, parts, jobs, home=home)
            made.update(zip(held, futures, strict=True))
        return DaskShards(cluster, [made[k] for k in sorted(made)], self.sizes, makers)

    def total(self, term: Callable[..., Made], *arguments: object) -> Made:
        cluster = self.cluster
        sums = []
        job = cluster.job(term, arguments)
        for home, held in self._homes(balanced=False).items():
            parts = [self.parts[k] for k in held]
            makers = [self.makers.get(k) for k in held]
            terms = cluster.map(term.__name__, worker.term, parts, makers, home=home, job=job)
            sums.append(cluster.sum(terms, home))
            del terms  # or they would outlive their sum
        return cluster.sum(sums).result()

    def recounted(self) -> "DaskShards[Part]":
        client = self.cluster.client
        sizes = client.gather(self.cluster.map("size", len, self.parts))
        parts = [part for part, size in zip(self.parts, sizes, strict=True) if size]
        return DaskShards(self.cluster, parts, [size for size in sizes if size])

    def _homes(self, balanced: bool) -> dict[str | None, list[int]]:
        """The parts by the worker that holds them. If `balanced`, one that holds well over its
        share passes some on, as moving rows once costs less than many slow passes.
        """
        client = self.cluster.client
        wait(self.parts)
        holders = client.who_has(self.parts)
        threads = client.nthreads() if balanced else {}
        rows_per_thread = self.n_rows / max(sum(threads.values()), 1)
        homes: dict[str | None, list[int]] = {}
        loads: Counter[str | None] = Counter()
        for k, (part, size) in enumerate(zip(self.parts, self.sizes, strict=True)):
            home = min(holders.get(part.key, ()), key=loads.__getitem__, default=None)
            if home in threads and loads[home] + size / 2 > rows_per_thread * threads[home]:
                home = min(threads, key=lambda name: (loads[name] / threads[name], name != home))
            homes.setdefault(home, []).append(k)
            loads[home] += size
        return homes
