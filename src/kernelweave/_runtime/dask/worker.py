"""What runs on a worker."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from sys import getsizeof
from weakref import WeakValueDictionary

import cloudpickle
import psutil
from distributed import get_worker

from kernelweave._runtime.limits import available_memory
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Made

# Shares of a worker's memory limit. Dask starts to spill at 0.6.
_FILLED_SHARE = 0.5
_LEAST_SHARE = 0.1


@dataclass
class Allowance:
    """What one fit may use on each worker."""

    token: str
    n_jobs: int | None
    max_memory: str | float
    device: str


class _WorkerBudget:
    """One fit's budget on one worker. Its partitions take turns, each with all the threads, so
    that the budget means what it does in a single process.
    """

    def __init__(self, allowance: Allowance) -> None:
        worker = get_worker()
        self._shared = Resources(1, allowance.max_memory, device=allowance.device)
        limit = worker.memory_manager.memory_limit
        if allowance.max_memory == "auto" and limit:
            room = _FILLED_SHARE * limit - psutil.Process().memory_info().rss
            room = max(room, _LEAST_SHARE * limit)
            self._shared.memory.narrow(min(room, available_memory() / 2))
        n_jobs = allowance.n_jobs or 1
        if n_jobs > 0:
            self._n_threads = min(n_jobs, worker.state.nthreads)
        else:
            self._n_threads = max(worker.state.nthreads + 1 + n_jobs, 1)
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[Resources]:
        """Wait until no other partition is at work, and give this one the resources."""
        resources = Resources(self._n_threads)
        resources.memory = self._shared.memory
        resources.device = self._shared.device
        with self._lock, resources:
            yield resources


# A budget lasts only as long as a task or a `Cached` part uses it.
_BUDGETS: WeakValueDictionary[tuple[str, str], _WorkerBudget] = WeakValueDictionary()
_BUDGETS_LOCK = threading.Lock()


def _budget(allowance: Allowance) -> _WorkerBudget:
    key = allowance.token, get_worker().address  # several workers may share a process
    with _BUDGETS_LOCK:
        budget = _BUDGETS.get(key)
        if budget is None:
            budget = _WorkerBudget(allowance)
            _BUDGETS[key] = budget
    return budget


class Call:
    """A function and its arguments, which a worker receives once for all its partitions."""

    def __init__(self, pickled: bytes) -> None:
        self._size = len(pickled)
        self.allowance, self._function, self._arguments = cloudpickle.loads(pickled)

    def __sizeof__(self) -> int:
        return self._size

    def __call__(self, part: object, resources: Resources) -> object:
        return self._function(part, resources, *self._arguments)


class Cached:
    """Something made from a shard. Only the shard is moved or spilled; the rest is made again."""

    def __init__(
        self, shard: object, made: object = None, budget: _WorkerBudget | None = None
    ) -> None:
        self._shard = shard
        self._made = made
        self._budget = budget

    def __reduce__(self) -> tuple[type["Cached"], tuple[object]]:
        return Cached, (self._shard,)

    def __sizeof__(self) -> int:
        return getsizeof(self._shard) + getsizeof(self._made)

    def on(self, budget: _WorkerBudget, make: Call, resources: Resources) -> object:
        """What was made, made again if it belongs to another worker or was spilled."""
        if self._budget is not budget:
            self._made = make(self._shard, resources)
            self._budget = budget
        return self._made


def derive(shard: object, job: Call) -> object:
    """The task that makes a new part: another shard, or something that stays with this one."""
    budget = _budget(job.allowance)
    with budget.turn() as resources:
        made = job(shard, resources)
    return made if type(made) is type(shard) else Cached(shard, made, budget)


def term(part: object, make: Call | None, job: Call) -> object:
    """The task that gives one part's term of a total. `make` is the job that made the part."""
    budget = _budget(job.allowance)
    with budget.turn() as resources:
        if isinstance(part, Cached):
            assert make is not None
            part = part.on(budget, make, resources)
        return job(part, resources)


def add(terms: list[Made]) -> Made:
    """The task that sums some terms."""
    return reduce(operator.add, terms)
