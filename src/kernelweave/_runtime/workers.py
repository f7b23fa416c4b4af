"""A pool of worker processes for many independent jobs, which start only if they pay.

Small fits hold the GIL for much of their time, so threads would gain little. A process takes
seconds to start, which is longer than a small evaluation takes, and under `joblib.Parallel` the
caller would sit idle meanwhile. So this drives joblib's processes itself.
"""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from threading import Thread
from typing import Generic, Self, TypeAlias, TypeVar

import psutil
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")
_Warnings: TypeAlias = list[tuple[str, type[Warning]]]

_SECONDS_TO_START = 3.0  # a worker's imports
_SECONDS_BETWEEN_CHECKS = 0.5  # of whether a worker's parent is still there
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class WorkerPool:
    """Up to `most_workers` processes beside this one, which end with the `with` block.

    This process works through the jobs from the front, while the workers start and then take them
    from the back. It repeats any job that fails in a worker, and so meets the error itself.
    """

    def __init__(self, most_workers: int) -> None:
        self._most_workers = most_workers
        self._workers: list[ProcessPoolExecutor] = []

    def __enter__(self) -> Self:
        self._limits = threadpool_limits(1 if self._most_workers else None)
        return self

    def __exit__(self, *error: object) -> None:
        self._limits.restore_original_limits()
        for worker in self._workers:
            worker.shutdown(kill_workers=True)

    def run(
        self, jobs: Sequence[Callable[[], Result]], on_done: Callable[[int], object]
    ) -> list[Result]:
        """The jobs' results, in order. `on_done` gets the position of each job as it ends."""
        queue = _Queue(jobs, on_done)
        results: dict[int, Result] = {}
        seconds: list[float] = []
        n_feeding = 0
        try:
            while True:
                position = queue.take_first()
                if position is None:
                    break
                start = time.perf_counter()
                results[position] = jobs[position]()
                seconds.append(time.perf_counter() - start)
                on_done(position)
                while n_feeding < self._workers_wanted(seconds, len(queue.waiting)):
                    Thread(target=queue.feed, args=[self._worker(n_feeding)], daemon=True).start()
                    n_feeding += 1
        finally:
            queue.waiting.clear()
        for position in range(len(jobs)):
            if position not in results:
                results[position] = queue.collect(position)
        return [results[position] for position in range(len(jobs))]

    def _workers_wanted(self, seconds: list[float], n_waiting: int) -> int:
        """As many as the remaining work can pay for, judged by the jobs so far."""
        typical = seconds[1:]  # the first job also loaded compiled code
        if not typical:
            return 0
        seconds_left = n_waiting * sum(typical) / len(typical)
        n_paying = int(seconds_left / _SECONDS_TO_START)
        n_started = len(self._workers)
        return min(max(n_paying, n_started), self._most_workers)

    def _worker(self, number: int) -> ProcessPoolExecutor:
        if number == len(self._workers):
            worker = ProcessPoolExecutor(
                max_workers=1, initializer=_watch_parent, initargs=[os.getpid()], env=_ONE_THREAD
            )
            self._workers.append(worker)
        return self._workers[number]


class _Queue(Generic[Result]):
    """The positions of the jobs that wait, and the futures of those that workers took."""

    def __init__(
        self, jobs: Sequence[Callable[[], Result]], on_done: Callable[[int], object]
    ) -> None:
        self._jobs = jobs
        self._on_done = on_done
        self._taken: dict[int, Future[tuple[Result, _Warnings]]] = {}
        self.waiting = deque(range(len(jobs)))

    def take_first(self) -> int | None:
        try:
            return self.waiting.popleft()
        except IndexError:  # a test beforehand would race with the threads that feed the workers
            return None

    def feed(self, worker: ProcessPoolExecutor) -> None:
        """Hand a worker one job after another, until none is left or one fails."""
        with suppress(Exception):
            # Until its imports are done, a job would only wait in the worker.
            worker.submit(_import, type(self._jobs[-1]).__module__).result()
            while self.waiting:
                position = self.waiting.pop()
                future = worker.submit(_with_warnings, self._jobs[position])
                self._taken[position] = future
                future.result()
                self._on_done(position)

    def collect(self, position: int) -> Result:
        """The result of a job that a worker took, with its warnings given again here."""
        future = self._taken.get(position)
        if future is None or future.exception() is not None:
            return self._jobs[position]()
        result, given = future.result()
        for message, category in given:
            warnings.warn(message, category, stacklevel=2)
        return result


# The rest runs in the workers.


def _watch_parent(parent_id: int) -> None:
    """Make this worker end with its parent, which cannot stop it if it is killed itself."""
    Thread(target=_exit_after, args=[parent_id], daemon=True).start()


def _exit_after(parent_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(1)


def _import(module: str) -> None:
    import_module(module)  # a module cannot be sent back


def _with_warnings(job: Callable[[], Result]) -> tuple[Result, _Warnings]:
    with warnings.catch_warnings(record=True) as given:
        result = job()
    return result, [(str(warning.message), warning.category) for warning in given]
