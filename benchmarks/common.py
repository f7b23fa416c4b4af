"""Loading, timing and printing for every benchmark."""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

import kernelweave as kw

# The model for the rows of `make_synthetic`.
SYNTHETIC = {
    "views": {"first": slice(0, 50), "second": slice(50, 100)},
    "kernels": "rbf",
    "weights": "uniform",
    "c": 16,
    "rank": 1000,
    "calibrate": False,
}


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


def load_adult(folder):
    """X with its numeric columns standardised on the training rows, y, and which are test rows."""
    tables, others = load_tables(folder, "adult")
    training = tables["numeric"][~others["is_test"]]
    tables["numeric"] = (tables["numeric"] - training.mean(axis=0)) / training.std(axis=0)
    return np.hstack(list(tables.values())), others["y"], others["is_test"]


def make_synthetic(n_rows):
    """Training rows and their labels, then 20,000 test rows and theirs."""
    X, y = make_classification(
        n_rows + 20_000, 100, n_informative=20, n_clusters_per_class=8, flip_y=0.02, random_state=0
    )
    X = scale(X, copy=False).astype(np.float32)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def median_seconds(contenders, repeats=5, burst=1):
    """Each function's median time after one warm-up. They take turns, so drift hits all alike.

    A turn is `burst` calls in a row, for work too short to time singly.
    """
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            for _ in range(burst):
                run()
            times[name].append((time.perf_counter() - start) / burst)
            time.sleep(0.1)  # idle BLAS threads spin for a while, at the next contender's cost
    return {name: float(np.median(values[1:])) for name, values in times.items()}


def print_table(header, rows):
    """Markdown, ready for the docs."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def load_fashion(folder, part):
    """Fashion-MNIST's "train" or "t10k" images as float32 from 0 to 1, and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8)
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:]
