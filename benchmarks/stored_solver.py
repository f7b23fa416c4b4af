"""The exact solver against LIBSVM: on a stored kernel, and from features on six views."""

import tracemalloc
from functools import partial

import numpy as np
from common import load, load_adult, median_seconds, parser, print_table
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kernelweave as kw
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import MED, Hinge
from kernelweave._solvers.pairs import solve_pairs


def stored_kernels(folder):
    X, y, _ = load_adult(folder)
    yield "adult", X, y, 0.05
    X, y, _ = load(folder, "usps")
    order = np.random.default_rng(0).permutation(len(y))
    yield "usps, odd against even", X[order] / 255, y[order] % 2, 0.02


def solve(K, y, loss):
    with Resources() as resources:
        dual = loss(4.0).dual(2.0 * y - 1, np.ones(len(y)))
        solve_pairs(StoredMatrix(K, resources), dual, None, 1e-3, 10**8)


def unchecked(model, K, y):
    with config_context(assume_finite=True):
        model.fit(K, y)


def stored_rows(folder):
    """The solver alone, on the float32 that kernels are stored in and that LIBSVM caches; then
    whole fits on the caller's float64, with each side's input checks.
    """
    settings = {"kernels": "precomputed", "normalize": None, "calibrate": False}
    svc = SVC(kernel="precomputed", C=4, cache_size=2000)
    for name, X, labels, gamma in stored_kernels(folder):
        for size in (500, 1000, 2000, 4000, 8000):
            K, y = rbf_kernel(X[:size], gamma=gamma), labels[:size]
            single = K.astype(np.float32)
            fits = {
                "libsvm": partial(unchecked, svc, K, y),
                "hinge": partial(solve, single, y, Hinge),
                "med": partial(solve, single, y, MED),
                "svc": partial(svc.fit, K, y),
                "estimator": partial(kw.MKLClassifier(C=4, **settings).fit, K, y),
            }
            seconds = median_seconds(fits, repeats=3, burst=max(2000 // size, 1) ** 2)
            pairs = (("libsvm", "hinge"), ("libsvm", "med"), ("svc", "estimator"))
            ratios = [f"{seconds[peer] / seconds[ours]:.1f}" for peer, ours in pairs]
            yield name, size, f"{1e3 * seconds['libsvm']:.1f}", *ratios


def six_views(folder):
    X, y, views = load(folder, "mfeat")
    model = kw.MKMEDClassifier(
        views=views, kernels="rbf", scale="standard", weights="uniform", c=8, calibrate=False
    )

    def by_hand():
        tables = [scale(X[:, columns]) for columns in views.values()]
        K = sum(rbf_kernel(table, gamma=0.5 / table.shape[1]) for table in tables) / len(tables)
        SVC(kernel="precomputed", C=8).fit(K, y)

    fits = median_seconds({"peer": by_hand, "ours": partial(model.fit, X, y)})
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"Peak allocation in fit: {peak / 1e6:.0f} MB; an n x n float64 is {8e-6 * len(y) ** 2} MB"
    )

    standard = scale(X)
    svc = SVC(C=8).fit(standard, y)
    predictors = {"peer": partial(svc.predict, standard[:1]), "ours": partial(model.predict, X[:1])}
    for work, seconds in (
        ("fit", fits),
        ("predict one row", median_seconds(predictors, burst=200)),
    ):
        ratio = seconds["peer"] / seconds["ours"]
        yield work, f"{1e3 * seconds['peer']:.2f}", f"{1e3 * seconds['ours']:.2f}", f"{ratio:.1f}"


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    print_table(
        ["Data", "Rows", "LIBSVM, ms", "Solver, hinge", "Solver, MED", "Whole fit, hinge"],
        stored_rows(data),
    )
    print_table(["mfeat", "SVC, ms", "MKMED, ms", "Times as fast"], list(six_views(data)))
