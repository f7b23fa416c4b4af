"""Real and simulated data sets, and their splits."""

import gzip
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit, train_test_split
from sklearn.preprocessing import scale

import kernelweave as kw
from benchmarks.shared.options import TINY_ROWS

RAW_TARGETS = {"clothing_reviews": "Recommended IND", "employee_salaries": "current_annual_salary"}
SYNTHETIC_VIEWS = {"first": slice(0, 50), "second": slice(50, 100)}
TINY_WIDTH = 20


@dataclass(frozen=True)
class Data:
    """Rows, their outcome and their views. Indexing it takes some of the rows."""

    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    views: dict | None = None

    def __len__(self):
        return len(self.y)

    def __getitem__(self, rows):
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return replace(self, X=X, y=self.y[rows])

    @property
    def is_regression(self):
        return self.y.dtype.kind == "f"

    @property
    def is_survival(self):
        return self.y.dtype.names is not None

    @property
    def strata(self):
        """What a split keeps in proportion, unless the outcome is a number."""
        return self.y["event"] if self.is_survival else self.y

    def shuffled(self):
        return self[np.random.default_rng(0).permutation(len(self))]

    def divided(self, train_size):
        """One stratified split, as the training rows and the test rows."""
        rows = np.arange(len(self))
        train, test = train_test_split(rows, train_size=train_size, stratify=self.y, random_state=0)
        return self[train], self[test]

    def splits(self, splitter):
        """The training rows and the test rows of each of a splitter's splits."""
        for train, test in splitter.split(self.X, self.strata):
            yield self[train], self[test]


def rival_splits(options, data):
    """Five random splits that train on two thirds of the rows, or on 1,000."""
    train_size = min(2 * len(data) // 3, 1000)
    test_size = min(len(data) - train_size, 2000)
    kind = ShuffleSplit if data.is_regression else StratifiedShuffleSplit
    splitter = kind(
        options.repeats(5), train_size=train_size, test_size=test_size, random_state=options.seed
    )
    return data.splits(splitter)


def survival_outcome(time, event):
    outcome = np.empty(len(time), dtype=[("event", bool), ("time", float)])
    outcome["event"] = event > 0
    outcome["time"] = time
    return outcome


def load_suite_table(path):
    frame = pd.read_parquet(path)
    if "y" not in frame:
        y = survival_outcome(frame.pop("time"), frame.pop("event"))
    elif pd.api.types.is_numeric_dtype(frame["y"]):
        y = frame.pop("y").to_numpy(float)
    else:
        y, _ = pd.factorize(frame.pop("y"), sort=True)
    strings = frame.select_dtypes(exclude="number").columns
    return Data(frame.astype(dict.fromkeys(strings, "category")), y)


def load_tables(options, name):
    """A data set's views as dense floats, and its other arrays, with the outcome as "y"."""
    tables = {}
    others = {}
    with np.load(options.folder("data") / f"{name}.npz") as arrays:
        for key in arrays:
            if key.startswith("view_"):
                tables[key.removeprefix("view_")] = arrays[key]
            else:
                others[key] = arrays[key]
    if "event" in others:
        others["y"] = survival_outcome(others["time"], others["event"])
    if options.tiny:
        tables, others = _corner_of(tables, others)
    return {view: table.astype(float) for view, table in tables.items()}, others


def _corner_of(tables, others):
    """A few rows and columns, of at most four classes so that each keeps rows enough to split."""
    y = others["y"]
    rows = np.arange(len(y))
    if y.dtype.kind in "iub":
        rows = rows[np.isin(y, pd.Series(y).value_counts().index[:4])]
    rows = np.random.default_rng(0).permutation(rows)[:TINY_ROWS]
    corners = {}
    for view, table in tables.items():
        fullest = np.argsort(-np.count_nonzero(table[rows], axis=0), kind="stable")
        corners[view] = table[np.ix_(rows, fullest[:TINY_WIDTH])]
    return corners, {key: values[rows] for key, values in others.items() if len(values) == len(y)}


def joined(tables, y):
    X, views = kw.join_views(tables)
    return Data(X, y, views)


def load(options, name):
    tables, others = load_tables(options, name)
    return joined(tables, others["y"])


def load_adult(options, dtype=np.float32):
    """Adult as one view, with its numbers standardised on the training rows, and its test rows."""
    tables, others = load_tables(options, "adult")
    is_test = others["is_test"]
    training = tables["numeric"][~is_test]
    tables["numeric"] = (tables["numeric"] - training.mean(axis=0)) / training.std(axis=0)
    data = Data(np.hstack(list(tables.values())).astype(dtype), others["y"])
    return data[~is_test], data[is_test]


def load_fashion(options, n_rows=60_000, classes=range(10)):
    """Fashion-MNIST's first training images and its test images, as float32 from 0 to 1."""

    def read(name, header):
        packed = (options.folder("fashion") / f"{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    def first(part, count):
        images = read(f"{part}-images-idx3", header=16).reshape(-1, 784)
        labels = read(f"{part}-labels-idx1", header=8)
        rows = np.flatnonzero(np.isin(labels, classes))[: options.rows(count)]
        return Data(images[rows] / np.float32(255), labels[rows])

    return first("train", n_rows), first("t10k", 10_000)


def load_raw(options, name):
    """A raw table, as pandas reads it."""
    frame = pd.read_csv(options.folder("data") / "raw" / f"{name}.csv.gz")
    if name == "employee_salaries":
        frame = frame.drop_duplicates()
    target = RAW_TARGETS[name]
    return Data(frame.drop(columns=target), frame[target].to_numpy())


def make_synthetic(options, n_rows):
    """Two classes in 100 columns: the training rows, and 20,000 test rows."""
    n_rows = options.rows(n_rows)
    X, y = make_classification(
        n_samples=n_rows + options.rows(20_000),
        n_features=100,
        n_informative=20,
        n_clusters_per_class=8,
        flip_y=0.02,
        random_state=0,
    )
    data = Data(scale(X, copy=False).astype(np.float32), y, SYNTHETIC_VIEWS)
    return data[:n_rows], data[n_rows:]


def make_cohort(n_rows):
    """Tied and censored times, from two views of 20 columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 40))
    risks = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 20] * X[:, 21] / 2
    ends = rng.exponential(np.exp(-risks))
    lost = rng.exponential(2, n_rows)
    y = survival_outcome(np.minimum(ends, lost).round(2), ends <= lost)
    return Data(X, y, {"a": slice(0, 20), "b": slice(20, 40)})


def make_blobs(rng, n_rows, n_clusters, shares=None, width=20):
    """Gaussians of unit variance, any two of whose centres lie eight apart."""
    y = rng.choice(n_clusters, n_rows, p=shares) if shares else np.arange(n_rows) % n_clusters
    directions, _ = np.linalg.qr(rng.normal(size=(width, n_clusters)))
    centres = directions.T * 8 / np.sqrt(2)
    return Data(centres[y] + rng.normal(size=(n_rows, width)), y)
