"""Time and memory. This imports no kernelweave, so a new process can still choose which one."""

import re
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

PAUSE = 0.1  # seconds; idle BLAS threads spin for a while, at the next contender's cost


def seconds(work, *arguments, clock=time.perf_counter):
    """The time of one call."""
    start = clock()
    work(*arguments)
    return clock() - start


def median_seconds(contenders, repeats, burst=1):
    """Each function's median time after one warm-up. They take turns, so drift hits all alike.

    A turn is `burst` calls in a row, for work too short to time singly.
    """
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, work in contenders.items():
            turn = [seconds(work) for _ in range(burst)]
            times[name].append(np.mean(turn))
            time.sleep(PAUSE)
    return {name: float(np.median(turns[1:])) for name, turns in times.items()}


def allocated_megabytes(work, *arguments):
    """The peak that tracemalloc counts. Tracing slows the work, so time another call."""
    tracemalloc.start()
    try:
        work(*arguments)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak / 1e6


def peak_megabytes():
    """The most memory that this process has had resident. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def restart_peak():
    """Start the peak afresh, and return the megabytes that are resident now."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_megabytes()


def new_process(source=None):
    """An executor of one new process, which takes kernelweave from `source` if that is given."""
    return ProcessPoolExecutor(1, get_context("spawn"), initializer=_start, initargs=(source,))


def _start(source):
    warnings.simplefilter("ignore")
    if source is not None:
        sys.path.insert(0, str(source))


def in_new_process(work, *arguments):
    """The result of a call that no earlier one's memory or threads can disturb."""
    with new_process() as process:
        return process.submit(work, *arguments).result()
