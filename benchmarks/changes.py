"""Is this checkout slower than another? `--against` names the other's folder.

Each checkout has a process of its own, and the two take turns. A process imports this module
after its path is set, so the same workloads run on either kernelweave. They use public names only.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import kernelweave as kw
from benchmarks.shared import models
from benchmarks.shared.data import (
    Data,
    load,
    load_adult,
    load_raw,
    load_suite_table,
    make_cohort,
    make_synthetic,
)
from benchmarks.shared.measuring import PAUSE, new_process, seconds
from benchmarks.shared.options import is_installed
from benchmarks.shared.output import table

ROOT = Path(__file__).resolve().parents[1]
SOURCE = Path(kw.__file__).resolve().parents[1]  # of the kernelweave in this process
SHORTEST_TURN = 0.5  # seconds; quicker work is repeated
TOLERATED = 1.1  # times the other checkout's time
TALL_TABLES = [
    *("abalone", "bank32nh", "credit_data", "deliveries", "house8l", "kin8nm", "page_blocks"),
    *("puma32h", "spambase", "taxi", "wa_churn"),
]
COLD_START = """
import sys, numpy, kernelweave
kernelweave.load(sys.argv[1]).predict(numpy.load(sys.argv[2]))
"""

# A workload takes the options and a scratch folder, and returns the call that is to be timed.


def sample_of(options, name, n_rows=None):
    """A data set, or so many random rows of it."""
    if name == "wide":
        X = np.random.default_rng(0).normal(size=(options.rows(1400), options.rows(12_000)))
        return Data(X, X[:, :50].sum(axis=1))
    if name in TALL_TABLES:
        data = load_suite_table(options.folder("suites") / "tables" / f"{name}.parquet")
        return data.shuffled()[: options.rows(4 * len(data) // 5)]
    if name == "cohort":
        return make_cohort(options.rows(n_rows))
    if name == "synthetic":
        train, _ = make_synthetic(options, n_rows)
        return train
    data = load_raw(options, name) if name == "clothing_reviews" else load(options, name)
    if n_rows is None:
        return data
    return data.shuffled()[: options.rows(n_rows)]


def fit(name, n_rows=None, estimator=None, **settings):
    """The workload of a fit. `estimator` is the name of a class, if not the default."""

    def prepare(options, folder):
        data = sample_of(options, name, n_rows)
        if estimator is None:
            model = models.default(data, **settings)
        else:
            model = getattr(kw, estimator)(data.views, **settings)
        return partial(model.fit, data.X, data.y)

    return prepare


def predict(name, n_new, n_rows=None, **settings):
    """The workload of predicting `n_new` rows."""

    def prepare(options, folder):
        data = sample_of(options, name, n_rows)
        new = data[np.arange(options.rows(n_new)) % len(data)]
        return partial(models.fitted_default(data, **settings).predict, new.X)

    return prepare


def large_svm(options, folder):
    train, _ = load_adult(options)
    model = kw.MKLClassifier(kernels=kw.kernels.RBF(0.05), C=4, **models.UNSCALED)
    return partial(model.fit, train.X, train.y)


def batches(options, folder):
    data = sample_of(options, "synthetic", 20_000)

    def learn():
        model = models.synthetic_model(rank=500)
        for start in range(0, len(data), 1000):
            batch = data[start : start + 1000]
            model.partial_fit(batch.X, batch.y, classes=[0, 1])

    return learn


def evaluate(name):
    def prepare(options, folder):
        data = load(options, name)
        return partial(kw.evaluate, models.default(data), data.X, data.y)

    return prepare


def explain(options, folder):
    data = load(options, "rosmap")
    return partial(kw.inspection.explain, models.fitted_default(data), data.X[:100])


def read_numbers(n_rows, width):
    def prepare(options, folder):
        values = np.random.default_rng(0).normal(size=(options.rows(n_rows), options.rows(width)))
        frame = pd.DataFrame(values.round(4)).add_prefix("gene").add_prefix("S", axis="index")
        frame["label"] = np.where(values[:, 0] > 0, "case", "control")
        frame.to_csv(folder / "numbers.csv", index_label="sample")
        return partial(kw.read_data, folder / "numbers.csv", label_column="label")

    return prepare


def read_reviews(options, folder):
    path = options.folder("data") / "raw" / "clothing_reviews.csv.gz"
    return partial(kw.read_data, path, label_column="Recommended IND", raw=True)


def cold_start(options, folder):
    data = load(options, "rosmap")
    kw.save(models.fitted_default(data), folder / "model.kw")
    np.save(folder / "row.npy", data.X[:1])
    command = [sys.executable, "-c", COLD_START, folder / "model.kw", folder / "row.npy"]
    environment = os.environ | {"PYTHONPATH": str(SOURCE)}
    return partial(subprocess.run, command, env=environment, check=True)


FIXED = {"kernels": "rbf", "weights": "uniform", "calibrate": False}
BROAD = {
    "default, nutrimouse": fit("nutrimouse"),
    "default, rosmap": fit("rosmap"),
    "default, metabric_5y": fit("metabric_5y"),
    "default, cub": fit("cub"),
    "default, 1,000 rows of landuse21": fit("landuse21", 1000),
    "default, 800 rows of lipophilicity": fit("lipophilicity", 800),
    "default, 5,000 rows of adult": fit("adult", 5000),
    "default, 600 reviews": fit("clothing_reviews", 600),
    "fixed, MKMED on 100 rows of mfeat": fit("mfeat", 100, c=8, **FIXED),
    "fixed, MKMED on mfeat": fit("mfeat", c=8, **FIXED),
    "fixed, SVM on adult": large_svm,
    "fixed, MKMED within 20 MB": fit("synthetic", 6000, c=4, max_memory="20MB", rank=None, **FIXED),
    "fixed, ridge on lipophilicity": fit("lipophilicity", C=1, **FIXED),
    "fixed, l1 weights on mfeat": fit("mfeat", 1000, c=8, kernels="rbf", weights="l1"),
    "fixed, MVMED on wikipedia": fit("wikipedia", 2000, "MVMEDClassifier", kernels="rbf", c=8),
    "fixed, SVM-2K on wikipedia": fit("wikipedia", 2000, "SVM2KClassifier", kernels="rbf", C=1),
    "low rank, 50,000 rows": fit("synthetic", 50_000, c=16, rank=1000, **FIXED),
    "low rank, tuned on 1,000 rows": fit("synthetic", 1000, rank=200),
    "low rank, 20 batches": batches,
    "survival, aml": fit("aml_surv"),
    "survival, 10,000 rows": fit("cohort", 10_000, kernels="rbf", weights="uniform", C=1, rank=300),
    "clustering, 1,000 rows of mfeat": fit("mfeat", 1000, "MKLClustering"),
    "EMKL, 1,000 rows of usps": fit("usps", 1000, "EMKLClassifier"),
    "evaluate, breast_tcga": evaluate("breast_tcga"),
    "explain, 100 rows of rosmap": explain,
    "read, a tall CSV file": read_numbers(50_000, 40),
    "read, a wide CSV file": read_numbers(100, 10_000),
    "read, a CSV file with text": read_reviews,
    "predict, a row of rosmap": predict("rosmap", 1),
    "predict, a row of mfeat": predict("mfeat", 1, c=8, **FIXED),
    "predict, a review": predict("clothing_reviews", 1, n_rows=300),
    "predict, 10,000 rows of rosmap": predict("rosmap", 10_000),
    "predict, 50,000 rows at low rank": predict("synthetic", 50_000, 5000, c=16, rank=500, **FIXED),
    "start, load and predict a row": cold_start,
}

WHOLE_SETS = ["rosmap", "metabric_5y", "cub", "landuse21", "citeseq_pbmc", "lipophilicity", "adult"]
WORKLOADS = {
    **BROAD,
    **{f"fit {name}": fit(name) for name in [*WHOLE_SETS, *TALL_TABLES, "wide"]},
    **{f"row {name}": predict(name, 1) for name in [*WHOLE_SETS, "wide"]},
    "evaluate, rosmap": evaluate("rosmap"),
}

_prepared = None  # in a checkout's process, the call to time


def _source():
    return SOURCE


def _prepare(name, options, folder):
    global _prepared
    _prepared = WORKLOADS[name](options, folder)
    _prepared()  # compiles the loops, and prepares a model for prediction


def _take_turn(shortest):
    times = [seconds(_prepared)]
    while sum(times) < shortest:
        times.append(seconds(_prepared))
    return np.median(times)


@contextmanager
def both_checkouts(options):
    """A function that gives a workload's median seconds in the other checkout and in this one."""
    sources = [options.folder("against").resolve() / "src", ROOT / "src"]
    shortest = 0 if options.tiny else SHORTEST_TURN
    with new_process(sources[0]) as other, new_process(sources[1]) as this:
        processes = [other, this]
        for process, source in zip(processes, sources, strict=True):
            if process.submit(_source).result() != source:
                sys.exit(f"kernelweave could not be imported from {source}.")

        def measure(name):
            times = {process: [] for process in processes}
            with tempfile.TemporaryDirectory() as scratch:
                for process in processes:
                    folder = Path(tempfile.mkdtemp(dir=scratch))
                    process.submit(_prepare, name, options, folder).result()
                for _ in range(options.repeats(3)):
                    for process in processes:
                        time.sleep(PAUSE)
                        times[process].append(process.submit(_take_turn, shortest).result())
                    processes.reverse()  # so that neither always goes first
            return np.median(times[other]), np.median(times[this])

        yield measure


def broad(options):
    """Every kind of work, at sizes that take a few minutes in all."""
    ratios = {}
    with (
        both_checkouts(options) as measure,
        table("Work", "Before, ms", "Now, ms", "Now over before") as row,
    ):
        for name in options.chosen_sets(BROAD):
            before, now = measure(name)
            ratios[name] = now / before
            row(name, f"{1e3 * before:,.2f}", f"{1e3 * now:,.2f}", f"{ratios[name]:.2f}")
        row("Geometric mean", "", "", f"{gmean(list(ratios.values())):.2f}")
    slower = [name for name, ratio in ratios.items() if ratio > TOLERATED]
    print(f"Over {TOLERATED - 1:.0%} slower: {'; '.join(slower) or 'none'}\n")


def defaults(options):
    """The default on whole data sets, beside LightGBM."""

    def cells(before, now, unit=1):
        return f"{before * unit:.2f}", f"{now * unit:.2f}", f"{before / now:.1f}"

    has_lightgbm = is_installed("LightGBM")
    header = ["Fit before, s", "Now", "Times as fast", "LightGBM, s"]
    header += ["One row before, ms", "Now", "Times as fast"]
    gains = []
    with both_checkouts(options) as measure:
        with table("", *header) as row:
            for name in options.chosen_sets([*WHOLE_SETS, "wide"]):
                fit_before, fit_now = measure(f"fit {name}")
                row_before, row_now = measure(f"row {name}")
                peer = f"{lightgbm_seconds(sample_of(options, name)):.1f}" if has_lightgbm else ""
                row(name, *cells(fit_before, fit_now), peer, *cells(row_before, row_now, 1000))
                if name in WHOLE_SETS:
                    gains.append([fit_before / fit_now, row_before / row_now])
            if gains:
                fit_gain, row_gain = (f"{gain:.2f}" for gain in gmean(gains))
                row("Geometric mean of the real sets", "", "", fit_gain, "", "", "", row_gain)
        with table("On rosmap", "Before, s", "Now", "Times as fast") as row:
            for name in ("evaluate, rosmap", "start, load and predict a row"):
                row(name, *cells(*measure(name)))


def tall(options):
    """The default on four fifths of each general table of over 4,000 rows, beside LightGBM."""
    has_lightgbm = is_installed("LightGBM")
    times = []
    header = ["Fit before, s", "Now", "LightGBM"]
    with both_checkouts(options) as measure, table("", *header) as row:
        for name in options.chosen_sets(TALL_TABLES):
            peer = lightgbm_seconds(sample_of(options, name)) if has_lightgbm else np.nan
            times.append([*measure(f"fit {name}"), peer])
            row(name, *(f"{spent:.2f}" for spent in times[-1]))
        row("Geometric mean", *(f"{spent:.2f}" for spent in gmean(times)))


def lightgbm_seconds(data):
    """The time of a fit that stops early on a fifth of the rows."""
    from lightgbm import early_stopping

    if isinstance(data.X, pd.DataFrame):  # LightGBM refuses many signs in names
        data = Data(data.X.set_axis(range(data.X.shape[1]), axis="columns"), data.y)
    is_held_out = np.random.default_rng(0).random(len(data)) < 0.2
    train = data[~is_held_out]
    check = data[is_held_out]
    model = models.lightgbm(data, n_estimators=2000, learning_rate=0.05)
    stop = early_stopping(50, verbose=False)
    return seconds(
        partial(model.fit, train.X, train.y, eval_set=[(check.X, check.y)], callbacks=[stop])
    )


PARTS = {"broad": broad, "defaults": defaults, "tall": tall}
