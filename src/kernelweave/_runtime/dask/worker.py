"""What runs on a worker."""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from sys import getsizeof
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import psutil
from distributed import get_worker

from kernelweave._runtime.limits import available_memory
from kernelweave._runtime.resources import Resources

# Shares of a worker's memory limit. Dask starts to spill at 0.6.
_FILLED_SHARE, _LEAST_SHARE = 0.5, 0.1


@dataclass
class Allowance:
    """What one fit may use on each worker."""

    token: str
    n_jobs: int | None
    max_memory: Any
    device: str


class _WorkerBudget:
    """One fit's budget on one worker. Its partitions take turns, each with all the threads, so
    that the budget means what it does in a single process.
    """

    def __init__(self, allowance: Allowance) -> None:
        worker, max_memory = get_worker(), allowance.max_memory
        self._shared = Resources(1, max_memory, 0, allowance.device)
        if max_memory == "auto" and (limit := worker.memory_manager.memory_limit):
            room = _FILLED_SHARE * limit - psutil.Process().memory_info().rss
            self._shared.memory.narrow(min(max(room, _LEAST_SHARE * limit), available_memory() / 2))
        wanted, most = allowance.n_jobs or 1, worker.state.nthreads
        self._n_threads = min(wanted, most) if wanted > 0 else max(most + 1 + wanted, 1)
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[Resources]:
        resources = Resources(self._n_threads)
        resources.memory, resources.device = self._shared.memory, self._shared.device
        with self._lock, resources:
            yield resources


# A budget lasts only as long as a task or a `Cached` part uses it.
_BUDGETS: WeakValueDictionary[tuple[str, str], _WorkerBudget] = WeakValueDictionary()
_BUDGETS_LOCK = threading.Lock()


def _budget(allowance: Allowance) -> _WorkerBudget:
    key = allowance.token, get_worker().address  # several workers may share a process
    with _BUDGETS_LOCK:
        budget = _BUDGETS[key] = _BUDGETS.get(key) or _WorkerBudget(allowance)
    return budget


class Call:
    """A function and its arguments, which a worker receives once for all its partitions."""

    def __init__(self, pickled: bytes) -> None:
        self._size = len(pickled)
        self.allowance, self._function, self._arguments = cloudpickle.loads(pickled)

    def __sizeof__(self) -> int:
        return self._size

    def __call__(self, part: Any, resources: Resources) -> Any:
        return self._function(part, resources, *self._arguments)


class Cached:
    """Something made from a shard. Only the shard is moved or spilled; the rest is made again."""

    def __init__(self, shard: Any, made: Any = None, budget: _WorkerBudget | None = None) -> None:
        self._shard, self._made, self._budget = shard, made, budget

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any]]:
        return Cached, (self._shard,)

    def __sizeof__(self) -> int:
        return getsizeof(self._shard) + getsizeof(self._made)

    def on(self, budget: _WorkerBudget, make: Call, resources: Resources) -> Any:
        if self._budget is not budget:
            self._made, self._budget = make(self._shard, resources), budget
        return self._made


def derive(shard: Any, job: Call) -> Any:
    budget = _budget(job.allowance)
    with budget.turn() as resources:
        made = job(shard, resources)
    return made if type(made) is type(shard) else Cached(shard, made, budget)


def term(part: Any, make: Call | None, job: Call) -> Any:
    budget = _budget(job.allowance)
    with budget.turn() as resources:
        if isinstance(part, Cached):
            assert make is not None
            part = part.on(budget, make, resources)
        return job(part, resources)


def add(terms: list[Any]) -> Any:
    return reduce(operator.add, terms)
