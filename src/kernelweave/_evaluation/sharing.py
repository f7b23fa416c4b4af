"""Running an evaluation's jobs, in several processes where its fits are small."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from sklearn.base import BaseEstimator
from tqdm import tqdm

from kernelweave._evaluation.fits import Job
from kernelweave._evaluation.study import Study
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.workers import WorkerPool

Result = TypeVar("Result")

# Larger fits keep every core busy themselves, and would need their memory many times over.
_MOST_SHARED_ROWS = 5000
_MOST_SHARED_BYTES = 10**8
_BYTES_PER_WORKER = 2 * 10**9
# The settings under which fits can be shared: a budget, a GPU or an encoder is for one process.
_SHAREABLE = {"max_memory": "auto", "device": "cpu", "model": None}


@dataclass
class Batch(Generic[Result]):
    """Jobs of one kind, and their `results` once they have run."""

    jobs: Sequence[Job[Result]]
    results: Sequence[Result] = ()


@dataclass
class Runner:
    """A pool of workers, and the progress bar that counts their fits."""

    workers: WorkerPool
    bar: tqdm

    def run(self, batches: Sequence[Batch]) -> None:
        """Fill in the batches' results. All their jobs share one queue, so no worker waits."""
        jobs = [job for batch in batches for job in batch.jobs]
        self.bar.total += sum(job.n_fits for job in jobs)
        results = self.workers.run(jobs, lambda position: self.bar.update(jobs[position].n_fits))
        start = 0
        for batch in batches:
            stop = start + len(batch.jobs)
            batch.results = results[start:stop]
            start = stop


@contextmanager
def runner_for(study: Study, verbose: int) -> Iterator[Runner]:
    n_workers = _count_workers(study)
    if n_workers:
        for entry in study.entries:
            _keep_to_one_thread(entry.estimator)
        if study.signature is not None:
            _keep_to_one_thread(study.signature.entry.estimator)
    bar = tqdm(total=0, unit="fit", disable=not verbose, leave=False)
    with bar, WorkerPool(n_workers) as workers:
        yield Runner(workers, bar)


def _count_workers(study: Study) -> int:
    """How many other processes may share the fits."""
    if not all(_can_be_shared(entry.estimator) for entry in study.entries):
        return 0
    if len(study.rows) > _MOST_SHARED_ROWS or study.rows.n_bytes > _MOST_SHARED_BYTES:
        return 0
    with Resources(getattr(study.ours, "n_jobs", None)) as resources:
        n_spare_cores = resources.n_threads - 1
        n_affordable = int(resources.memory.total // _BYTES_PER_WORKER)
    n_workers = min(n_spare_cores, n_affordable)
    n_jobs = len(study.design.splits) * len(study.entries) + study.question.permutations
    has_two_jobs_each = n_jobs >= 2 * (n_workers + 1)
    return n_workers if has_two_jobs_each else 0


def _can_be_shared(estimator: BaseEstimator) -> bool:
    for path, value in estimator.get_params().items():
        name = path.rpartition("__")[2]
        if name in _SHAREABLE and value != _SHAREABLE[name]:
            return False
    return True


def _keep_to_one_thread(estimator: BaseEstimator) -> None:
    for name, value in estimator.get_params().items():
        if name.endswith("n_jobs") and value is not None:
            estimator.set_params(**{name: 1})
