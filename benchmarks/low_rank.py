"""Low-rank fits: against scikit-learn's Nystroem, streamed, in batches, and as the rank grows."""

import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import SYNTHETIC, load_adult, load_fashion, make_synthetic, parser, print_table
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import kernelweave as kw
from kernelweave.kernels import RBF

RANKS = [50, 100, 200, 500, 1000, 2000]


def timed(fit, *arguments):
    start = time.perf_counter()
    fit(*arguments)
    return time.perf_counter() - start


def percent(model, X, y):
    return f"{100 * model.score(X, y):.2f}"


def against_nystroem(_):
    X, y, *test = make_synthetic(200_000)
    ours = kw.MKMEDClassifier(**SYNTHETIC)
    # Our default width: 1 over the mean squared distance, which is 2 for each standard column.
    maps = [
        (Nystroem(gamma=0.01, n_components=500, random_state=0), own) for own in ours.views.values()
    ]
    peer = make_pipeline(make_column_transformer(*maps), LinearSVC(C=4, dual=False))
    before = [timed(ours.fit, X, y) for _ in range(2)]
    theirs = timed(peer.fit, X, y)
    seconds = np.median([*before, timed(ours.fit, X, y)])
    print_table(
        ["200,000 rows", "Seconds", "Times as fast", "Accuracy, %"],
        [
            ["Nystroem and LinearSVC", f"{theirs:.1f}", "1.0", percent(peer, *test)],
            ["kernelweave", f"{seconds:.1f}", f"{theirs / seconds:.1f}", percent(ours, *test)],
        ],
    )


def streamed(_):
    X, y, *test = make_synthetic(1_000_000)
    rows = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        np.save(Path(folder, "X.npy"), X)
        X = np.load(Path(folder, "X.npy"), mmap_mode="r")
        for n_rows, budget in ((100_000, "64MB"), (1_000_000, "256MB")):
            model = kw.MKMEDClassifier(max_memory=budget, **SYNTHETIC)
            fit = partial(model.fit, X[:n_rows], y[:n_rows])
            tracemalloc.start()  # it slows a fit, so the timed one is another
            fit()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            rows.append([f"{n_rows:,}", budget, f"{timed(fit):.1f}", f"{peak:.0f}"])
            rows[-1].append(percent(model, *test))
        for kind in (kw.MKMEDClassifier, kw.EMKLClassifier):
            model = kind(SYNTHETIC["views"])
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*rank='auto'")
                seconds = timed(model.fit, X, y)
            label = f"1,000,000, `{kind.__name__}` at its defaults (rank {model.rank_:,})"
            rows.append([label, "auto", f"{seconds:.1f}", "", percent(model, *test)])
    print_table(["Rows", "max_memory", "Seconds", "Peak MB", "Accuracy, %"], rows)


def real_sets(given):
    """By name: the model of the exact benchmarks, the training rows and the test rows."""
    plain = {"scale": None, "normalize": None, "calibrate": False}
    X, y, is_test = load_adult(given.data)
    X, fashion = X.astype(np.float32), partial(load_fashion, given.fashion)
    return {
        "adult": (
            kw.MKMEDClassifier(kernels=RBF(0.05), c=4, **plain),
            (X[~is_test], y[~is_test]),
            (X[is_test], y[is_test]),
        ),
        "Fashion-MNIST": (
            kw.MKMEDClassifier(kernels=RBF(0.01), c=10, **plain),
            fashion("train"),
            fashion("t10k"),
        ),
    }


def in_batches(given):
    X, y, *test = make_synthetic(200_000)
    sets = {"synthetic": (kw.MKMEDClassifier(**SYNTHETIC), (X, y), test), **real_sets(given)}
    rows = []
    for name, (model, (X, y), test) in sets.items():
        model, classes = clone(model).set_params(rank=1000), np.unique(y)
        row, seconds = [name, percent(clone(model).fit(X, y), *test)], 0.0
        for done in range(1, 6):
            for start in range(0, len(y), 1000):
                batch = slice(start, start + 1000)
                seconds += timed(model.partial_fit, X[batch], y[batch], classes)
            if done in (1, 5):
                row.append(percent(model, *test))
        rows.append([*row, f"{5 * len(y) / seconds:,.0f}"])
    print_table(["Data", "fit, %", "One pass, %", "Five passes, %", "Rows a second"], rows)


def by_rank(given):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    rows = []
    for ax, (name, (model, training, test)) in zip(axes, real_sets(given).items(), strict=True):
        points = []
        for rank in [*RANKS, None]:
            seconds = timed(model.set_params(rank=rank).fit, *training)
            points.append((seconds, 100 * model.score(*test)))
            offset = (5, -11) if rank else (-14, 9)
            ax.annotate(rank or "exact", points[-1], offset, textcoords="offset points")
        ax.plot(*zip(*points[:-1], strict=True), "o-")
        ax.plot(*points[-1], "*", markersize=13)
        ax.set(title=name, xscale="log", xlabel="Seconds to fit", ylabel="Test accuracy, %")
        ax.margins(0.12)
        ax.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=plt.NullFormatter())
        ax.spines[["top", "right"]].set_visible(False)
        rows.append([name, *(f"{accuracy:.1f} in {seconds:.1f} s" for seconds, accuracy in points)])
    print_table(["Accuracy, %", *(f"Rank {rank:,}" for rank in RANKS), "Exact"], rows)
    if given.plot:
        figure.savefig(given.plot, dpi=90)


PARTS = {"peer": against_nystroem, "streamed": streamed, "batches": in_batches, "ranks": by_rank}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--fashion", type=Path, required=True, help="folder of its .gz files")
    options.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--plot", type=Path, help="where to save the figure of ranks")
    chosen = options.parse_args()
    for warm_up in (None, 100):
        kw.MKMEDClassifier(**SYNTHETIC | {"rank": warm_up}).fit(*make_synthetic(6000)[:2])
    for part in chosen.only:
        PARTS[part](chosen)
