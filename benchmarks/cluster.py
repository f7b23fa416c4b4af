"""MKMED on two Dask workers against one process, and an estimate for 100 million rows."""

import argparse
import logging
import os
import tempfile
import threading
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from common import SYNTHETIC, make_synthetic, print_table
from distributed import Client, LocalCluster, wait
from sklearn.exceptions import ConvergenceWarning

import kernelweave as kw
from kernelweave._runtime.dask.cluster import DaskShards

PARTITIONS, MANY_PARTITIONS = 8, 100
# The cluster of the estimate.
ROWS, WORKERS, CORES, ROWS_A_PARTITION = 100_000_000, 25, 8, 200_000


@dataclass
class Cost:
    seconds: float
    client_seconds: float  # of CPU, in this process, which also runs the scheduler
    sent: float


def spent():
    return np.array([time.perf_counter(), time.process_time(), psutil.net_io_counters().bytes_sent])


class Recorder:
    """The cost of each round of tasks, by the name of its function."""

    def __init__(self):
        self.rounds, self.after_round = defaultdict(list), lambda: None
        DaskShards.total, DaskShards.derive = map(
            self._timed, (DaskShards.total, DaskShards.derive)
        )

    def _timed(self, method):
        def timed(shards, function, *arguments):
            before = spent()
            result = method(shards, function, *arguments)
            if isinstance(result, DaskShards):
                wait(result.parts)
            self.rounds[function.__name__].append(spent() - before)
            self.after_round()
            return result

        return timed

    def fit(self, X, y, **changes):
        self.rounds.clear()
        before, model = spent(), kw.MKMEDClassifier(**SYNTHETIC, **changes).fit(X, y)
        return model, Cost(*spent() - before)

    def mean(self, name):
        return Cost(*np.mean(self.rounds[name], axis=0))


def stored(values, folder, n_partitions):
    """On the workers, read from files, so that a lost partition can be read again."""
    chunks = []
    for part in np.array_split(values, n_partitions):
        np.save(path := Path(folder) / f"{len(os.listdir(folder))}.npy", part)
        chunks.append(da.from_delayed(dask.delayed(np.load)(path), part.shape, part.dtype))
    wait(held := da.concatenate(chunks).persist())
    return held


def workers_cpu(client):
    return sum(client.run(time.process_time).values())


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rows", type=int, default=400_000)
    n_rows = options.parse_args().rows
    X, y, X_test, y_test = make_synthetic(n_rows)
    recorder, fits = Recorder(), []

    def report(name, model, cost, share=""):
        accuracy = f"{100 * model.score(X_test, y_test):.2f}%"
        fits.append([name, f"{cost.seconds:.1f}", accuracy, f"{model.duality_gap_:.0e}", share])

    kw.MKMEDClassifier(**SYNTHETIC).fit(X[:5000], y[:5000])  # loads the compiled code
    report("One process, two threads", *recorder.fit(X, y, n_jobs=2))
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
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        rows, labels = (stored(own, folder, PARTITIONS) for own in (X, y))
        recorder.fit(rows[::100], labels[::100], max_iter=1)

        before = workers_cpu(client)
        model, whole = recorder.fit(rows, labels)
        on_workers = workers_cpu(client) - before
        share = on_workers / (on_workers + whole.client_seconds)
        report("Two workers, a thread each", model, whole, f"{share:.0%}")
        counts = {name: len(own) for name, own in recorder.rounds.items()}
        in_rounds = sum(cost[0] for own in recorder.rounds.values() for cost in own)
        costs = {name: recorder.mean(name) for name in ("Embedded", "sums", "hessian")}

        recorder.fit(rows, labels, max_memory="100MB", max_iter=1)
        streamed = recorder.mean("sums")
        # Partitions of so few rows leave only what each costs whatever its size.
        recorder.fit(*(stored(own[:20_000], folder, MANY_PARTITIONS) for own in (X, y)), max_iter=1)
        fixed = {name: recorder.mean(name) for name in costs}
        fixed["rest"] = Cost(
            *sum(own[0] for name, own in recorder.rounds.items() if name not in costs)
        )

        victim = psutil.Process(min(client.run(os.getpid).values()))

        def kill_in_fifth_pass():
            if len(recorder.rounds["sums"]) == 4:
                recorder.after_round = lambda: None
                threading.Timer(costs["sums"].seconds / 2, victim.kill).start()

        recorder.after_round = kill_in_fifth_pass
        report("The same, with one killed in the fifth pass", *recorder.fit(rows, labels))
        assert not victim.is_running()

    print(f"{n_rows:,} rows in {PARTITIONS} partitions; accuracy on {len(y_test):,} others\n")
    print_table(["Fit", "Seconds", "Accuracy", "Duality gap", "CPU time on workers"], fits)
    steps = [
        ("Computing the features", "Embedded", costs["Embedded"]),
        ("A pass, features kept", "sums", costs["sums"]),
        ("A pass, features recomputed", "sums", streamed),
        ("A Hessian", "hessian", costs["hessian"]),
    ]
    print_table(
        ["Step", "Times a fit", "Seconds", "MB sent", "Scheduling, ms a partition"],
        [
            [
                title,
                counts[name],
                f"{cost.seconds:.2f}",
                f"{cost.sent / 1e6:.1f}",
                f"{1e3 * fixed[name].client_seconds / MANY_PARTITIONS:.1f}",
            ]
            for title, name, cost in steps
        ],
    )
    print(f"The client's own work, with reading: {whole.seconds - in_rounds:.1f} s\n")
    print_estimate(n_rows, counts, costs, fixed, streamed, whole.seconds - in_rounds)


def print_estimate(n_rows, counts, costs, fixed, streamed, serial):
    """Work on rows is spread over the cores, and what each partition costs is not spread at all.
    Each worker sends and receives as much as one of the two here, through one link of 1 GB/s.
    """
    spread, more = ROWS / n_rows * 2 / (WORKERS * CORES), ROWS / ROWS_A_PARTITION / MANY_PARTITIONS
    sent = sum(counts[name] * cost.sent for name, cost in costs.items()) * WORKERS / 2
    scheduling = sum(counts.get(name, 1) * cost.client_seconds for name, cost in fixed.items())
    # A Hessian takes a sample of rows of fixed size, but each partition makes its own matrix.
    hessian = costs["hessian"].seconds + fixed["hessian"].seconds * more
    others = serial + scheduling * more + counts["hessian"] * hessian * 2 / WORKERS + sent / 1e9
    kept = costs["Embedded"].seconds + counts["sums"] * costs["sums"].seconds
    passes = {"Features kept": kept, "Features recomputed": counts["sums"] * streamed.seconds}
    print(f"An estimate for {ROWS:,} rows on {WORKERS} workers of {CORES} cores\n")
    print_table(
        ["Estimate", "Work on rows, s", "All else, s", "GB sent", "In all, s"],
        [
            [
                name,
                f"{own * spread:.0f}",
                f"{others:.0f}",
                f"{sent / 1e9:.1f}",
                f"{own * spread + others:.0f}",
            ]
            for name, own in passes.items()
        ],
    )


if __name__ == "__main__":
    main()
