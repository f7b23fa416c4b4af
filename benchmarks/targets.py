"""How well and how fast are many targets, or several labels for each row, learned?"""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, r2_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernelweave as kw
from benchmarks.shared.measuring import allocated_megabytes, seconds
from benchmarks.shared.models import himalaya_ridge
from benchmarks.shared.output import table

VIEWS = {"narrow": slice(0, 20), "middle": slice(20, 220), "wide": slice(220, 720)}
SIGNALS = (0, 0.3, 1, 3)  # variances, beside a noise of 1
N_ROWS = 600
BUDGET = 400  # megabytes


def simulated(n_rows, n_targets, seed, n_followed=1):
    """Training rows and as many test rows, and each target's signal. Targets are linear."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(2 * n_rows, 720))
    Y = random.normal(size=(2 * n_rows, n_targets))
    signals = np.resize(SIGNALS, n_targets)
    for position, columns in enumerate(VIEWS.values()):
        follows = (np.arange(n_targets) - position) % len(VIEWS) < n_followed
        view = X[:, columns]
        slopes = random.normal(size=(view.shape[1], follows.sum()))
        Y[:, follows] += view @ slopes * np.sqrt(signals[follows] / view.shape[1] / n_followed)
    return X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:], signals


def ours(X, Y, new, **settings):
    return kw.MKLRegressor(VIEWS, **settings).fit(X, Y).predict(new)


def himalaya(X, Y, new):
    both = np.vstack([X, new]).astype(np.float32)  # in which himalaya is at its fastest
    kernels = [
        both[:, view] @ both[: len(X), view].T / both[0, view].size for view in VIEWS.values()
    ]
    return himalaya_ridge(np.array(kernels), Y.astype(np.float32))


METHODS = {
    "himalaya": himalaya,
    "per target, linear": partial(ours, per_target_weights=True, kernels="linear"),
    "per target, default kernels": partial(ours, per_target_weights=True),
    "shared, linear": partial(ours, kernels="linear"),
    "shared, default kernels": ours,
}


def compare(options, n_followed):
    X, Y, new, truth, signals = simulated(
        options.rows(N_ROWS), 12 if options.tiny else 1000, options.seed, n_followed
    )
    by_signal = [f"At {signal:g}" for signal in SIGNALS]
    with table("Method", "R²", *by_signal, "Seconds", "CPU seconds") as row:
        for name, method in options.chosen_methods(METHODS).items():
            method(X[:60], Y[:60, :12], new[:5])  # imports and compiled code
            start = time.perf_counter(), time.process_time()
            predicted = method(X, Y, new)
            times = np.subtract((time.perf_counter(), time.process_time()), start)
            scores = r2_score(truth, predicted, multioutput="raw_values")
            means = [scores.mean(), *(scores[signals == signal].mean() for signal in SIGNALS)]
            row(name, *(f"{mean:.3f}" for mean in means), *(f"{one:.1f}" for one in times))


def one_view(options):
    """1,000 targets that each follow one of three views, against himalaya's banded ridge."""
    compare(options, n_followed=1)


def two_views(options):
    """The same, where each target follows two views."""
    compare(options, n_followed=2)


def growth(options):
    """The time and memory of per_target_weights at ten times the targets."""
    model = kw.MKLRegressor(
        VIEWS, kernels="linear", per_target_weights=True, max_memory=f"{BUDGET}MB"
    )
    with table("Targets", "CPU seconds", f"Peak MB, of {BUDGET}") as row:
        for count in (12, 24) if options.tiny else (1000, 10_000):
            X, Y, *_ = simulated(options.rows(N_ROWS), count, options.seed)
            model.fit(X[:60], Y[:60, :12])
            cpu = seconds(model.fit, X, Y, clock=time.process_time)
            row(f"{count:,}", f"{cpu:.1f}", f"{allocated_megabytes(model.fit, X, Y):.0f}")


def labels(options):
    """Six emotions of 593 pieces of music, on the published split."""
    music = pd.read_csv(options.folder("data") / "studies" / "emotions.csv.gz")
    is_test = music.pop("is_test")
    X = music.iloc[:, :-6]
    Y = music.iloc[:, -6:].astype(int)
    methods = {
        "MKMEDClassifier": kw.MKMEDClassifier(),
        "MKLClassifier": kw.MKLClassifier(),
        "An SVM for each label": make_pipeline(StandardScaler(), OneVsRestClassifier(SVC())),
        "Random forest": RandomForestClassifier(options.rows(500), random_state=0),
    }
    with table("Method", "Micro-F1", "Macro-F1") as row:
        for name, model in options.chosen_methods(methods).items():
            predicted = model.fit(X[~is_test], Y[~is_test]).predict(X[is_test])
            scores = (f1_score(Y[is_test], predicted, average=way) for way in ("micro", "macro"))
            row(name, *(f"{score:.3f}" for score in scores))


PARTS = {"one-view": one_view, "two-views": two_views, "growth": growth, "labels": labels}
