"""What do many rows cost, in time, memory and accuracy?"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import kernelweave as kw
from benchmarks.shared.data import (
    Data,
    load_adult,
    load_fashion,
    load_raw,
    make_cohort,
    make_synthetic,
)
from benchmarks.shared.measuring import (
    allocated_megabytes,
    in_new_process,
    peak_megabytes,
    restart_peak,
    seconds,
)
from benchmarks.shared.models import UNSCALED, default, synthetic_model
from benchmarks.shared.output import percent, table

# Rows, columns, views and max_memory.
MEMORY_CASES = {
    "wide": (200, 50_000, 1, "100MB"),
    "wide, auto": (200, 50_000, 1, "auto"),
    "many views": (1500, 2000, 40, "200MB"),
    "tall": (50_000, 40, 2, "200MB"),
    "tall, auto": (50_000, 40, 2, "auto"),
    "low rank": (300_000, 40, 2, "200MB"),
}


def accuracy(model, test):
    return percent(model.score(test.X, test.y), 2)


def load_compiled_code(options):
    train, _ = make_synthetic(options, 6000)
    for rank in (None, 100):
        synthetic_model(rank=rank).fit(train.X, train.y)


def memory(options):
    """The growth of resident memory in a default fit to wide, many-view and tall data."""
    with table("Data", "Views", "Data, MB", "max_memory", "Peak growth, MB", "Seconds") as row:
        for case in options.chosen_sets(MEMORY_CASES):
            row(*in_new_process(memory_row, options, case))


def memory_row(options, case):
    def make_rows(n_rows, width):
        X = np.random.default_rng(0).standard_normal((options.rows(n_rows), options.rows(width)))
        y = X[:, 0] * X[:, 1] + X[:, 2:8].sum(axis=1) + X[:, -1] > 0
        return X, y

    for rank, n_rows in [("auto", 300), ("auto", 600), (100, 600)]:  # loads the compiled code
        X, y = make_rows(n_rows, 60)
        kw.MKMEDClassifier(rank=rank, max_memory="30MB").fit(X, y)

    n_rows, width, n_views, max_memory = MEMORY_CASES[case]
    X, y = make_rows(n_rows, width)
    step = X.shape[1] // n_views
    views = {str(k): slice(k * step, (k + 1) * step) for k in range(n_views)}
    resident = restart_peak()
    spent = seconds(kw.MKMEDClassifier(views, max_memory=max_memory).fit, X, y)
    growth = peak_megabytes() - resident
    shape = f"{X.shape[0]:,} by {X.shape[1]:,}"
    return shape, n_views, f"{X.nbytes / 1e6:.0f}", max_memory, f"{growth:,.0f}", f"{spent:.1f}"


def nystroem(options):
    """A low-rank fit to 200,000 rows, against scikit-learn's Nystroem and LinearSVC."""
    load_compiled_code(options)
    train, test = make_synthetic(options, 200_000)
    ours = synthetic_model()
    # Our default width: 1 over the mean squared distance, which is 2 for each standard column.
    features = Nystroem(gamma=0.01, n_components=500, random_state=0)
    by_view = make_column_transformer(*((features, columns) for columns in train.views.values()))
    peer = make_pipeline(by_view, LinearSVC(C=4, dual=False))

    our_times = [seconds(ours.fit, train.X, train.y) for _ in range(2)]
    peer_time = seconds(peer.fit, train.X, train.y)
    our_times.append(seconds(ours.fit, train.X, train.y))
    our_time = np.median(our_times)
    with table(f"{len(train):,} rows", "Seconds", "Times as fast", "Accuracy, %") as row:
        row("Nystroem and LinearSVC", f"{peer_time:.1f}", "1.0", accuracy(peer, test))
        row("kernelweave", f"{our_time:.1f}", f"{peer_time / our_time:.1f}", accuracy(ours, test))


def streamed(options):
    """Up to a million rows from a memory map, within a budget and at the defaults."""
    load_compiled_code(options)
    train, test = make_synthetic(options, 1_000_000)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        table("Rows", "max_memory", "Seconds", "Peak MB", "Accuracy, %") as row,
    ):
        np.save(Path(folder, "X.npy"), train.X)
        X = np.load(Path(folder, "X.npy"), mmap_mode="r")
        y = train.y
        for n_rows, budget in [(100_000, "64MB"), (1_000_000, "256MB")]:
            model = synthetic_model(max_memory=budget)
            peak = allocated_megabytes(model.fit, X[:n_rows], y[:n_rows])
            spent = seconds(model.fit, X[:n_rows], y[:n_rows])
            row(f"{n_rows:,}", budget, f"{spent:.1f}", f"{peak:.0f}", accuracy(model, test))
        for estimator in (kw.MKMEDClassifier, kw.EMKLClassifier):
            model = estimator(train.views)
            spent = seconds(model.fit, X, y)
            title = f"{len(y):,}, `{estimator.__name__}` at its defaults (rank {model.rank_})"
            row(title, "auto", f"{spent:.1f}", "", accuracy(model, test))


def problem(options, name):
    """A model at fixed settings, its training rows and its test rows."""
    if name == "synthetic":
        model = synthetic_model()
        train, test = make_synthetic(options, 200_000)
    elif name == "adult":
        model = kw.MKMEDClassifier(kernels=kw.kernels.RBF(0.05), c=4, **UNSCALED)
        train, test = load_adult(options)
    else:
        model = kw.MKMEDClassifier(kernels=kw.kernels.RBF(0.01), c=10, **UNSCALED)
        train, test = load_fashion(options)
    return model, train, test


def ranks(options):
    """Accuracy and time as the rank grows, and of the exact fit."""
    load_compiled_code(options)
    steps = options.steps([50, 100, 200, 500, 1000, 2000])
    with table("Accuracy, %", *(f"Rank {rank:,}" for rank in steps), "Exact") as row:
        for name in options.chosen_sets(["adult", "Fashion-MNIST"]):
            model, train, test = problem(options, name)
            cells = []
            for rank in [*steps, None]:
                spent = seconds(model.set_params(rank=rank).fit, train.X, train.y)
                cells.append(f"{percent(model.score(test.X, test.y))} in {spent:.1f} s")
            row(name, *cells)


def batches(options):
    """`partial_fit` against `fit`, at rank 1,000 and in batches of 1,000 rows."""
    load_compiled_code(options)
    with table("Data", "fit, %", "One pass, %", "Five passes, %", "Rows a second") as row:
        for name in options.chosen_sets(["synthetic", "adult", "Fashion-MNIST"]):
            model, train, test = problem(options, name)
            model.set_params(rank=1000)
            at_once = accuracy(clone(model).fit(train.X, train.y), test)
            classes = np.unique(train.y)
            after_pass = []
            spent = 0.0
            for _ in range(5):
                for start in range(0, len(train), 1000):
                    batch = train[start : start + 1000]
                    spent += seconds(model.partial_fit, batch.X, batch.y, classes)
                after_pass.append(accuracy(model, test))
            row(name, at_once, after_pass[0], after_pass[-1], f"{5 * len(train) / spent:,.0f}")


def make_customers(n_rows, n_customers):
    """A smooth function of five numbers, plus noise and an effect of any customer."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    y = np.sin(2 * X["a"]) + 0.7 * X["b"] * X["c"] + 0.5 * X["d"] + rng.normal(0, 0.4, n_rows)
    if n_customers:
        customers = rng.integers(n_customers, size=n_rows)
        X["customer"] = pd.Categorical(customers)
        y += rng.normal(size=n_customers)[customers]
    return Data(X, y.to_numpy())


def crossing(options):
    """The default's R² on both sides of the size at which it first tries a low rank."""

    def result(train, test):
        model = default(train)
        spent = seconds(model.fit, train.X, train.y)
        predicted = (
            model.predict(test.X) if train.is_regression else model.predict_proba(test.X)[:, 1]
        )
        route = "exact" if model.rank_ is None else f"rank {model.rank_:,}"
        return f"{r2_score(test.y, predicted):.3f}, {route}, {spent:.0f} s"

    n_rows = options.rows(20_000)
    with table("Outcome", "Customers", f"{n_rows:,} rows", f"{n_rows + 1:,} rows") as row:
        for outcome in options.chosen_sets(["A number", "Two classes"]):
            for n_customers in (0, n_rows // 4):
                data = make_customers(2 * n_rows, n_customers)
                if outcome == "Two classes":
                    data = Data(data.X, (data.y > 0).astype(int))
                results = [result(data[:size], data[n_rows + 1 :]) for size in (n_rows, n_rows + 1)]
                row(outcome, f"{n_customers:,}", *results)


def lectures(options):
    """Ratings by thousands of students of a thousand lecturers, against ridge on their flags."""
    frame = pd.read_parquet(options.folder("data") / "studies" / "lectures.parquet")
    data = Data(frame.drop(columns="y"), frame["y"].to_numpy())
    test = data[-options.rows(3000) :]
    peer = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(10))
    with table("Rows", "R²", "Seconds", "One-hot ridge's R²") as row:
        for n_rows in (20_000, 60_000):
            train = data[: options.rows(n_rows)]
            model = default(train)
            spent = seconds(model.fit, train.X, train.y)
            peer.fit(train.X, train.y)
            ours, theirs = (f"{one.score(test.X, test.y):.3f}" for one in (model, peer))
            row(f"{len(train):,}", ours, f"{spent:.0f}", theirs)


def text(options):
    """Low-rank fits to more and longer reviews, whose words are drawn from the real ones."""
    data = load_raw(options, "clothing_reviews")
    words = np.array(" ".join(data.X["Review Text"].dropna()).split())
    rng = np.random.default_rng(0)
    model = kw.MKMEDClassifier(rank=300)
    with table("Rows", "Words a review", "Seconds", "Peak MB") as row:
        for n_rows, length in options.steps([(2000, 20), (20_000, 20), (2000, 200)]):
            drawn = data[rng.integers(len(data), size=options.rows(n_rows))]
            reviews = [" ".join(own) for own in rng.choice(words, (len(drawn), length))]
            frame = drawn.X.assign(**{"Review Text": reviews})
            spent = seconds(clone(model).fit, frame, drawn.y)
            peak = allocated_megabytes(clone(model).fit, frame, drawn.y)
            row(f"{len(drawn):,}", length, f"{spent:.0f}", f"{peak:.0f}")


def survival(options):
    """A simulated cohort of 100,000."""
    with table("Rows", "Seconds", "Peak MB", "Harrell's C") as row:
        row(*in_new_process(survival_row, options.rows(100_000)))


def survival_row(n_rows):
    data = make_cohort(n_rows + 5000)
    train = data[:n_rows]
    test = data[n_rows:]
    model = default(train)
    spent = seconds(model.fit, train.X, train.y)
    peak = peak_megabytes()
    return f"{n_rows:,}", f"{spent:.0f}", f"{peak:.0f}", f"{model.score(test.X, test.y):.3f}"


PARTS = {
    "memory": memory,
    "nystroem": nystroem,
    "streamed": streamed,
    "ranks": ranks,
    "batches": batches,
    "crossing": crossing,
    "lectures": lectures,
    "text": text,
    "survival": survival,
}
