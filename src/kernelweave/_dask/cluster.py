"""Shards as futures on the active client."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakSet

import cloudpickle
import dask
from dask.delayed import Delayed
from distributed import Future, get_client, wait

from kernelweave._dask import worker
from kernelweave._lowrank.shards import Made, Part, Shards

_FAN_IN = 8


class Cluster:
    """One fit's tasks. However the fit ends, none of them or of their results is left."""

    def __init__(self, allowance: worker.Allowance) -> None:
        try:
            self.client = get_client()
        except ValueError:
            raise ValueError(
                "A fit on Dask input runs on a cluster, and no client is active. Start one with "
                "distributed.Client(), or pass X.compute() if the rows fit in memory."
            ) from None
        self._allowance = allowance
        self._futures = WeakSet[Future]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A traceback would keep them alive. The scheduler cancels whatever nobody wants.
        for future in list(self._futures):
            future.release()

    def shards(self, parts: list[Delayed], sizes: list[int]) -> "DaskShards[Any]":
        futures = self.client.compute(parts)
        self._futures.update(futures)
        return DaskShards(self, futures, sizes)

    def job(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future:
        """A task, as scattered data would be lost with the worker that holds it."""
        pickled = cloudpickle.dumps((self._allowance, function, arguments))
        # The landmarks' whiteners alone pass the size at which Dask advises against this.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.map("job", worker.Job, [pickled])[0]

    def map(
        self,
        name: str,
        function: Callable[..., Any],
        items: list[Any],
        home: str | None = None,
        **options: Any,
    ) -> list[Future]:
        """The tasks run on the worker `home`, if it still lives."""
        if home is not None:
            options |= {"workers": [home], "allow_other_workers": True}
        futures = self.client.map(function, items, key=f"kernelweave-{name}", pure=False, **options)
        self._futures.update(futures)
        return futures

    def sum(self, terms: list[Future], home: str | None = None) -> Future:
        while len(terms) > 1:
            batches = [terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN)]
            # Sums go first, so that terms do not pile up.
            terms = self.map("sum", worker.add, batches, home, priority=1)
        return terms[0]


@dataclass
class DaskShards(Shards[Part]):
    """`sizes` holds the parts' numbers of rows, and `make` the job that made them."""

    cluster: Cluster
    parts: list[Future]
    sizes: list[int]
    make: Future | None = None

    def __post_init__(self) -> None:
        self.n_rows = sum(self.sizes)

    def derive(self, make: Callable[..., Made], *arguments: Any) -> "DaskShards[Made]":
        job, made = self.cluster.job(make, arguments), dict[int, Future]()
        for home, own in self._homes(balanced=True).items():
            parts = [self.parts[k] for k in own]
            futures = self.cluster.map(make.__name__, worker.derive, parts, home, job=job)
            made.update(zip(own, futures, strict=True))
        return DaskShards(self.cluster, [made[k] for k in sorted(made)], self.sizes, job)

    def total(self, term: Callable[..., Made], *arguments: Any) -> Made:
        cluster, sums = self.cluster, []
        job = cluster.job(term, arguments)
        for home, own in self._homes(balanced=False).items():
            parts = [self.parts[k] for k in own]
            terms = cluster.map(term.__name__, worker.term, parts, home, job=job, make=self.make)
            sums.append(cluster.sum(terms, home))
            del terms
        return cluster.sum(sums).result()

    def without_empty(self) -> Self:
        """After a `derive` that drops rows."""
        client = self.cluster.client
        sizes = client.gather(self.cluster.map("size", len, self.parts))
        parts = [part for part, size in zip(self.parts, sizes, strict=True) if size]
        return replace(self, parts=parts, sizes=[size for size in sizes if size])

    def _homes(self, balanced: bool) -> dict[str | None, list[int]]:
        """The parts by the worker that holds them. If `balanced`, one that holds well over its
        share passes some on, as moving rows once costs less than many slow passes.
        """
        client = self.cluster.client
        wait(self.parts)
        holders, threads = client.who_has(self.parts), client.nthreads() if balanced else {}
        fair = self.n_rows / max(sum(threads.values()), 1)
        homes, loads = dict[str | None, list[int]](), Counter[str | None]()
        for k, (part, size) in enumerate(zip(self.parts, self.sizes, strict=True)):
            home = min(holders.get(part.key, ()), key=loads.__getitem__, default=None)
            if home in threads and loads[home] + size / 2 > fair * threads[home]:
                home = min(threads, key=lambda own: (loads[own] / threads[own], own != home))
            homes.setdefault(home, []).append(k)
            loads[home] += size
        return homes
