"""MKMED on two Dask workers against one process, and an estimate for 100 million rows."""

import logging
import os
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.shared.data import Data, make_synthetic
from benchmarks.shared.models import synthetic_model
from benchmarks.shared.output import percent, table

# The rounds of tasks that are reported, by the name of the function that the workers run.
FEATURES = "Embedded"
PASS = "sums"
HESSIAN = "hessian"
STEPS = (FEATURES, PASS, HESSIAN)

PARTITIONS = 8
# The cluster of the estimate.
LARGE_ROWS = 100_000_000
LARGE_PARTITIONS = 500
WORKERS = 25
CORES = 8
LINK = 1e9  # bytes a second


@dataclass(frozen=True)
class Cost:
    """What some work took. The client's CPU time includes the scheduler's."""

    seconds: float
    client_seconds: float
    bytes_sent: float


def counters():
    """The running totals of a `Cost`'s fields."""
    return np.array([time.perf_counter(), time.process_time(), psutil.net_io_counters().bytes_sent])


class RecordedFit:
    """A fit of the synthetic model, with the cost of the whole and of each round of tasks."""

    def __init__(self, data, after_round=None, **changes):
        self._rounds = defaultdict(list)
        self._after_round = after_round
        before = counters()
        with self._recording():
            self.model = synthetic_model(**changes).fit(data.X, data.y)
        self.whole = Cost(*(counters() - before))

    @contextmanager
    def _recording(self):
        from distributed import wait

        from kernelweave._runtime.dask.cluster import DaskShards  # no public name shows a round

        def recorded(method):
            def run_round(shards, function, *arguments):
                before = counters()
                result = method(shards, function, *arguments)
                if isinstance(result, DaskShards):
                    wait(result.parts)
                self._rounds[function.__name__].append(counters() - before)
                if self._after_round:
                    self._after_round(self, function.__name__)
                return result

            return run_round

        with (
            patch.object(DaskShards, "total", recorded(DaskShards.total)),
            patch.object(DaskShards, "derive", recorded(DaskShards.derive)),
        ):
            yield

    @property
    def steps(self):
        return list(self._rounds)

    def count(self, step):
        return len(self._rounds.get(step, []))

    def mean(self, step):
        return Cost(*np.mean(self._rounds[step], axis=0))

    def seconds_outside_rounds(self):
        in_rounds = sum(self.count(step) * self.mean(step).seconds for step in self.steps)
        return self.whole.seconds - in_rounds


def on_workers(data, folder, n_partitions):
    """The rows as Dask arrays, read from files so that a lost partition can be read again."""
    import dask
    import dask.array as da
    from distributed import wait

    def spread(values):
        chunks = []
        for part in np.array_split(values, n_partitions):
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".npy", delete=False) as file:
                np.save(file, part)
            chunks.append(da.from_delayed(dask.delayed(np.load)(file.name), part.shape, part.dtype))
        held = da.concatenate(chunks).persist()
        wait(held)
        return held

    return Data(spread(data.X), spread(data.y))


def fit_losing_a_worker(client, data, pass_seconds):
    """A fit in the middle of whose fifth pass one of the cluster's workers is killed."""
    victim = psutil.Process(min(client.run(os.getpid).values()))

    def after_round(fit, step):
        if step == PASS and fit.count(PASS) == 4:
            threading.Timer(pass_seconds / 2, victim.kill).start()

    fit = RecordedFit(data, after_round)
    if victim.is_running():
        raise RuntimeError("The fit ended before the worker was killed.")
    return fit


def two_workers(options):
    """400,000 rows on two Dask workers against one process, and an estimate for 100 million."""
    from distributed import Client, LocalCluster

    train, test = make_synthetic(options, 400_000)
    n_small = options.repeats(100)
    RecordedFit(train[:5000])  # loads the compiled code
    local = RecordedFit(train, n_jobs=2)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        data = on_workers(train, folder, PARTITIONS)
        RecordedFit(data[:: max(len(train) // 4000, 1)], max_iter=1)  # and so do the workers

        cpu_before = sum(client.run(time.process_time).values())
        kept = RecordedFit(data)
        workers_cpu = sum(client.run(time.process_time).values()) - cpu_before
        recomputed = RecordedFit(data, max_memory="100MB", max_iter=1)
        # Partitions of so few rows leave only what each costs whatever its size.
        small = RecordedFit(on_workers(train[:20_000], folder, n_small), max_iter=1)
        interrupted = fit_losing_a_worker(client, data, kept.mean(PASS).seconds)

    share = workers_cpu / (workers_cpu + kept.whole.client_seconds)
    with table("Fit", "Seconds", "Accuracy, %", "Duality gap", "CPU time on workers") as row:
        for title, fit, last_cell in [
            ("One process, two threads", local, ""),
            ("Two workers, a thread each", kept, f"{share:.0%}"),
            ("The same, with one killed in the fifth pass", interrupted, ""),
        ]:
            accuracy = percent(fit.model.score(test.X, test.y), 2)
            gap = f"{fit.model.duality_gap_:.0e}"
            row(title, f"{fit.whole.seconds:.1f}", accuracy, gap, last_cell)

    with table("Step", "Times a fit", "Seconds", "MB sent", "Scheduling, ms a partition") as row:
        for title, fit, step in [
            ("Computing the features", kept, FEATURES),
            ("A pass, features kept", kept, PASS),
            ("A pass, features recomputed", recomputed, PASS),
            ("A Hessian", kept, HESSIAN),
        ]:
            cost = fit.mean(step)
            sent = f"{cost.bytes_sent / 1e6:.1f}"
            scheduling = f"{1e3 * small.mean(step).client_seconds / n_small:.1f}"
            row(title, kept.count(step), f"{cost.seconds:.2f}", sent, scheduling)

    print_estimate(kept, recomputed, small, LARGE_ROWS / len(train), LARGE_PARTITIONS / n_small)


def print_estimate(kept, recomputed, small, more_rows, more_partitions):
    """The time on the large cluster, from the three fits on two workers.

    Work on rows is spread over the cores, and what each partition costs is not spread at all.
    Each worker sends and receives as much as one of the two here, through one link.
    """
    more_workers = WORKERS / 2
    sent = more_workers * sum(kept.count(step) * kept.mean(step).bytes_sent for step in STEPS)
    scheduling = 0.0
    for step in small.steps:
        n_rounds = kept.count(step) if step in STEPS else 1
        scheduling += n_rounds * small.mean(step).client_seconds * more_partitions
    # A Hessian takes a sample of rows of fixed size, but each partition makes its own matrix.
    hessian = kept.mean(HESSIAN).seconds + small.mean(HESSIAN).seconds * more_partitions
    hessians = kept.count(HESSIAN) * hessian / more_workers
    all_else = kept.seconds_outside_rounds() + scheduling + hessians + sent / LINK

    n_passes = kept.count(PASS)
    measured = {
        "Features kept": kept.mean(FEATURES).seconds + n_passes * kept.mean(PASS).seconds,
        "Features recomputed": n_passes * recomputed.mean(PASS).seconds,
    }
    print(f"An estimate for {LARGE_ROWS:,} rows on {WORKERS} workers of {CORES} cores:\n")
    with table("Estimate", "Work on rows, s", "All else, s", "GB sent", "In all, s") as row:
        for title, spent in measured.items():
            on_rows = spent * more_rows / (more_workers * CORES)
            in_all = on_rows + all_else
            row(title, f"{on_rows:.0f}", f"{all_else:.0f}", f"{sent / 1e9:.1f}", f"{in_all:.0f}")
