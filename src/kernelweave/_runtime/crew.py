"""Many independent jobs, shared between this process and others that start only if they pay."""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from threading import Thread
from time import perf_counter
from typing import Any, Self, TypeVar

from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

Result = TypeVar("Result")

_SECONDS_TO_START = 3.0  # a worker's imports
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


class Crew:
    """Small fits hold the GIL for much of their time, so threads would gain little.

    This process works through the jobs from the front, while up to `most_workers` others start and
    then take them from the back. It repeats any job that fails elsewhere, and so meets the error.
    """

    def __init__(self, most_workers: int, on_done: Callable[[Any], Any]) -> None:
        self._most, self._on_done = most_workers, on_done
        self._workers: list[ProcessPoolExecutor] = []

    def __enter__(self) -> Self:
        self._limits = threadpool_limits(1 if self._most else None)
        return self

    def __exit__(self, *_: object) -> None:
        self._limits.restore_original_limits()
        for worker in self._workers:
            worker.shutdown(kill_workers=True)

    def map(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        waiting, feeders = deque(range(len(jobs))), list[Thread]()
        results: dict[int, Result] = {}
        taken: dict[int, Any] = {}

        def feed(worker: ProcessPoolExecutor) -> None:
            try:
                worker.submit(_warm_up).result()
                while True:
                    k = waiting.pop()
                    taken[k] = future = worker.submit(_noting, jobs[k])
                    future.result()
                    self._on_done(jobs[k])
            except Exception:  # no job is left, or this one must run in the main process
                return

        try:
            while waiting and (k := _first(waiting)) is not None:
                if len(results) == 1:  # the first job also loaded compiled code
                    start = perf_counter()
                results[k] = jobs[k]()
                self._on_done(jobs[k])
                if len(results) > 1:
                    left = (perf_counter() - start) / (len(results) - 1) * len(waiting)
                    wanted = max(int(left / _SECONDS_TO_START), len(self._workers))
                    while len(feeders) < min(wanted, self._most):
                        worker = self._worker(len(feeders))
                        feeders.append(Thread(target=feed, args=(worker,), daemon=True))
                        feeders[-1].start()
        finally:
            waiting.clear()
        for k, job in enumerate(jobs):
            if k in taken and taken[k].exception() is None:
                results[k], noted = taken[k].result()
                for message, category in noted:
                    warnings.warn(message, category, stacklevel=2)
            elif k not in results:
                results[k] = job()
        return [results[k] for k in range(len(jobs))]

    def _worker(self, number: int) -> ProcessPoolExecutor:
        if number == len(self._workers):
            self._workers.append(ProcessPoolExecutor(1, env=_ONE_THREAD))
        return self._workers[number]


def _first(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:  # a worker has just taken the last
        return None


def _warm_up() -> None:
    import kernelweave

    kernelweave.evaluate  # noqa: B018, the name is imported on first use


def _noting(job: Callable[[], Result]) -> tuple[Result, list[Any]]:
    with warnings.catch_warnings(record=True) as noted:
        return job(), [(str(warning.message), warning.category) for warning in noted]
