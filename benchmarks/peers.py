"""Exact fits against LIBSVM, scikit-learn-intelex, MKLpy and himalaya: time, memory, accuracy.

Each contender runs in a process of its own, after a small warm-up fit.
"""

import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from common import load_adult, load_fashion, parser, print_table
from sklearn.metrics.pairwise import rbf_kernel

import kernelweave as kw
from kernelweave.kernels import RBF
from kernelweave.weights import EasyMKL

PLAIN = {"scale": None, "normalize": None, "rank": None, "calibrate": False}
THIRDS = {str(k): slice(784 * k // 3, 784 * (k + 1) // 3) for k in range(3)}
QUARTERS = {str(k): slice(196 * k, 196 * (k + 1)) for k in range(4)}


def fashion(options, size, classes=range(10)):
    parts = []
    for part, most in (("train", size), ("t10k", None)):
        X, y = load_fashion(options.fashion, part)
        rows = np.flatnonzero(np.isin(y, classes))[:most]
        parts += [X[rows], y[rows]]
    return parts


def adult(options):
    X, y, test = load_adult(options.data)
    return X[~test].astype(np.float32), y[~test], X[test].astype(np.float32), y[test]


def of_model(model, X, y, test):
    return model.fit(X, y).predict(test)


def ours(kind, gamma, **strength):
    model = kind(kernels=RBF(gamma), multiclass="ovo", max_memory="4GB", **strength, **PLAIN)
    return partial(of_model, model)


def svc(X, y, test, module, **settings):
    model = __import__(module, fromlist=["SVC"]).SVC(cache_size=4000, **settings)
    return of_model(model, X, y, test)


def one_kernel(gamma, C):
    return {
        "scikit-learn-intelex": partial(svc, module="sklearnex.svm", gamma=gamma, C=C),
        "LIBSVM": partial(svc, module="sklearn.svm", gamma=gamma, C=C),
        "kernelweave, hinge": ours(kw.MKLClassifier, gamma, C=C),
        "kernelweave, MED": ours(kw.MKMEDClassifier, gamma, c=C),
    }


def three_kernels(rows, train):
    return [rbf_kernel(rows[:, own], train[:, own], gamma=0.03) for own in THIRDS.values()]


def mklpy(X, y, test):
    from MKLpy.algorithms import EasyMKL
    from sklearn.svm import SVC

    X, test = X.astype(float), test.astype(float)
    model = EasyMKL(lam=0.1, learner=SVC(C=10)).fit(three_kernels(X, X), y)
    return np.asarray(model.predict(three_kernels(test, X)))


def himalaya(X, y, test):
    from default_accuracy import himalaya_ridge

    kernels, classes = np.array(three_kernels(np.vstack([X, test]), X)), np.unique(y)
    return classes[himalaya_ridge(kernels, 1.0 * (y[:, None] == classes)).argmax(axis=1)]


def on_thirds(**settings):
    return partial(of_model, kw.MKLClassifier(THIRDS, kernels=RBF(0.03), **settings, **PLAIN))


def in_one_gigabyte(**settings):
    model = kw.MKMEDClassifier(QUARTERS, rank=None, max_memory="1GB", **settings)
    return partial(of_model, model)


SHIRTS = partial(fashion, size=3000, classes=(0, 6))
CASES = {
    "fashion": (partial(fashion, size=20000), one_kernel(0.01, 10)),
    "adult": (adult, one_kernel(0.05, 4)),
    "easymkl": (SHIRTS, {"MKLpy": mklpy, "kernelweave": on_thirds(weights=EasyMKL(0.1), C=10)}),
    "ridge": (
        partial(SHIRTS, size=1000),
        {"himalaya": himalaya, "kernelweave": on_thirds(loss="squared_error")},
    ),
    "gigabyte": (
        partial(fashion, size=60000),
        {
            "kernelweave, an RBF a view": in_one_gigabyte(
                kernels="rbf", scale=None, calibrate=False
            ),
            "kernelweave, defaults": in_one_gigabyte(),
        },
    ),
}


def measure(case, name, options):
    """Seconds for fit and prediction, peak megabytes above the warmed-up process, and accuracy."""
    load, contenders = CASES[case]
    X, y, test, truth = load(options)
    warm_up = min(len(y) // 4, 5500)
    contenders[name](X[:warm_up], y[:warm_up], test[:500])
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    time.sleep(0.2)
    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        predictions = contenders[name](X, y, test)
    finally:
        done.set()
    return time.perf_counter() - start, (max(sizes) - sizes[0]) / 1e6, np.mean(predictions == truth)


def run(case, options):
    results = {}
    for name in CASES[case][1]:
        if name not in options.skip:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results[name] = pool.submit(measure, case, name, options).result()
    return results


def rows(case, results):
    peers = [seconds for name, (seconds, *_) in results.items() if "kernelweave" not in name]
    for name, (seconds, megabytes, accuracy) in results.items():
        ratio = f"{min(peers) / seconds:.2f}" if peers else ""
        yield case, name, f"{seconds:.2f}", ratio, f"{megabytes:.0f}", f"{100 * accuracy:.2f}"


def plot(results, path):
    import matplotlib.pyplot as plt

    results = {case: own for case, own in results.items() if case != "gigabyte"}
    figure, axes = plt.subplots(len(results), figsize=(6.5, 6), layout="constrained", squeeze=False)
    for ax, (case, own) in zip(axes[:, 0], results.items(), strict=True):
        colours = ["tab:blue" if "kernelweave" in name else "0.7" for name in own]
        bars = ax.barh(list(own), [seconds for seconds, *_ in own.values()], color=colours)
        ax.bar_label(bars, fmt="%.1f s", padding=3)
        ax.set(title=case, xticks=[], xmargin=0.15, ylim=(len(own) - 0.5, -0.5))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--fashion", type=Path, required=True, help="folder of its .gz files")
    arguments.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--skip", nargs="+", default=[], metavar="CONTENDER")
    arguments.add_argument("--plot", type=Path, help="where to save a figure")
    chosen = arguments.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore::FutureWarning"
    found = {}

    def as_they_come():
        for case in chosen.only:
            found[case] = run(case, chosen)
            yield from rows(case, found[case])

    header = ["Case", "Contender", "Seconds", "Times the fastest peer", "Peak MB", "Accuracy, %"]
    print_table(header, as_they_come())
    if chosen.plot:
        plot(found, chosen.plot)
