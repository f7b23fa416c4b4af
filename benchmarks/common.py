"""Loading, timing and printing for every benchmark."""

import argparse
import time
from pathlib import Path

import numpy as np

import kernelweave as kw


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="folder of .npz data sets")
    return options


def load_tables(folder, name):
    """A data set's views as dense floats, and all its other arrays."""
    with np.load(folder / f"{name}.npz") as arrays:
        tables = {key[5:]: arrays[key].astype(float) for key in arrays if key.startswith("view_")}
        return tables, {key: arrays[key] for key in arrays if not key.startswith("view_")}


def load(folder, name):
    """X, y and views."""
    tables, others = load_tables(folder, name)
    return kw.join_views(tables, others["y"])


def median_seconds(contenders, repeats=5):
    """Each function's median time after one warm-up. They take turns, so drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
            time.sleep(0.1)  # idle BLAS threads spin for a while, at the next contender's cost
    return {name: float(np.median(values[1:])) for name, values in times.items()}


def print_table(header, rows):
    """Markdown, ready for the docs."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
