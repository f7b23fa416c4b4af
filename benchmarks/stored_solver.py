"""The exact solver against LIBSVM: on a stored kernel, and from features on six views."""

import tracemalloc
from functools import partial

import numpy as np
from common import load, load_adult, median_seconds, parser, print_table
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kernelweave as kw


def stored_kernels(folder):
    X, y, _ = load_adult(folder)
    yield "adult", X, y, 0.05
    X, y, _ = load(folder, "usps")
    order = np.random.default_rng(0).permutation(len(y))
    yield "usps, odd against even", X[order] / 255, y[order] % 2, 0.02


def stored_rows(folder):
    settings = {"kernels": "precomputed", "normalize": None, "calibrate": False}
    models = {
        "libsvm": SVC(kernel="precomputed", C=4, cache_size=2000),
        "hinge": kw.MKLClassifier(C=4, **settings),
        "med": kw.MKMEDClassifier(c=4, **settings),
    }
    for name, X, y, gamma in stored_kernels(folder):
        for size in (500, 1000, 2000, 4000, 8000):
            K = rbf_kernel(X[:size], gamma=gamma)
            fits = {key: partial(model.fit, K, y[:size]) for key, model in models.items()}
            seconds = median_seconds(fits, burst=max(2000 // size, 1) ** 2)
            ratios = [f"{seconds['libsvm'] / seconds[key]:.1f}" for key in ("hinge", "med")]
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
    print_table(["Data", "Rows", "SVC, ms", "Hinge, times as fast", "MED"], stored_rows(data))
    print_table(["mfeat", "SVC, ms", "MKMED, ms", "Times as fast"], list(six_views(data)))
