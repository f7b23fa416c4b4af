"""The growth of peak resident memory in one fit, for tall, wide and many-view data. Linux only.

Each fit runs in a process of its own, after small fits that load the compiled code.
"""

import argparse
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import print_table

import kernelweave as kw

# Rows, columns, views and max_memory.
CASES = {
    "wide": (200, 50_000, 1, "100MB"),
    "wide, auto": (200, 50_000, 1, "auto"),
    "many views": (1500, 2000, 40, "200MB"),
    "tall": (50_000, 40, 2, "200MB"),
    "tall, auto": (50_000, 40, 2, "auto"),
    "low rank": (300_000, 40, 2, "200MB"),
}


def make_rows(n_rows, width):
    X = np.random.default_rng(0).standard_normal((n_rows, width))
    return X, X[:, 0] * X[:, 1] + X[:, 2:8].sum(axis=1) + X[:, -1] > 0


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def measure(n_rows, width, n_views, max_memory):
    warnings.simplefilter("ignore")
    for rank, size in (("auto", 300), ("auto", 600), (100, 600)):
        kw.MKMEDClassifier(rank=rank, max_memory="30MB").fit(*make_rows(size, 60))
    X, y = make_rows(n_rows, width)
    step = width // n_views
    views = {str(k): slice(k * step, (k + 1) * step) for k in range(n_views)}
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before, start = megabytes("VmRSS"), time.perf_counter()
    kw.MKMEDClassifier(views, max_memory=max_memory).fit(X, y)
    seconds, growth = time.perf_counter() - start, megabytes("VmHWM") - before
    size = f"{n_rows:,} by {width:,}"
    return size, n_views, f"{X.nbytes / 1e6:.0f}", max_memory, f"{growth:,.0f}", f"{seconds:.1f}"


def rows(cases):
    for case in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield pool.submit(measure, *CASES[case]).result()


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    header = ["Data", "Views", "Data, MB", "max_memory", "Peak growth, MB", "Seconds"]
    print_table(header, rows(arguments.parse_args().only))
