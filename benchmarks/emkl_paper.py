"""The two tables and the figure of Niu and Duan's EMKL paper, on raw pixels."""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from common import load, median_seconds, parser, print_table
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import kernelweave as kw
from kernelweave.kernels import RBF

PAPER_GRID = [100, 10, 5, 1, 0.1, 0.01, 0.001]
WIDTH_FACTORS = [0.25, 0.5, 1, 2, 4]
# Error in %, for single kernel, MKL and EMKL, by training images a class.
PUBLISHED = {
    ("usps", "two-class"): {
        10: (3.61, 3.38, 4.58),
        20: (2.43, 2.19, 2.58),
        30: (1.90, 1.66, 1.92),
        50: (1.38, 1.29, 1.35),
    },
    ("eth80", "two-class"): {
        10: (6.07, 5.91, 6.16),
        20: (4.52, 5.34, 5.47),
        30: (3.83, 3.57, 3.51),
        50: (3.43, 2.98, 2.54),
    },
    ("usps", "multi-class"): {10: (18.14, 16.74, 15.91), 20: (10.06, 8.97, 8.75)},
    ("eth80", "multi-class"): {10: (23.85, 21.23, 17.89), 20: (18.19, 15.95, 14.16)},
}


def least_squares(X, factors, gammas):
    """Gaussian kernels at multiples of the paper's width, with its γ written as C = 1 / 2γ."""
    width = pdist(X).sum() * 2 / len(X) ** 2
    return kw.MKLClassifier(
        kernels=[RBF(1 / (factor * width) ** 2) for factor in factors],
        weights="l1" if len(factors) > 1 else "uniform",
        C=[0.5 / gamma for gamma in gammas],
        loss="squared_error",
        scale=None,
        normalize=None,
        calibrate=False,
    )


def methods(X):
    return {
        "Single kernel": least_squares(X, [1], PAPER_GRID),
        "MKL": least_squares(X, WIDTH_FACTORS, PAPER_GRID),
        "EMKL": kw.EMKLClassifier(scale=None),
    }


def variants(X):
    """What δ and the rule for the widths change."""
    emkl = partial(kw.EMKLClassifier, scale=None)
    return {
        "default": emkl(),
        "δ=1": emkl(delta=1),
        # Leave-one-out picks so small a γ that K barely counts, so δ is also tried at a fixed one.
        **{f"γ=0.1, δ={delta}": emkl(alpha=0.1, delta=delta) for delta in (0, 0.001, 100)},
        **{rule: emkl(bandwidth=rule) for rule in ("auto", "mean", "global")},
    }


def split(y, classes, per_class, seed):
    """`per_class` training rows of each class; all the others are for the test."""
    rng = np.random.default_rng(seed)
    rows = [rng.permutation(np.flatnonzero(y == label)) for label in classes]
    return np.hstack([own[:per_class] for own in rows]), np.hstack([r[per_class:] for r in rows])


def errors(models, X, y, task, per_class):
    """The models' names, and their errors in % on ten splits, or on one of each pair of classes."""
    problems = combinations(np.unique(y), 2) if task == "two-class" else [np.unique(y)] * 10
    found = []
    for seed, classes in enumerate(problems):
        train, test = split(y, classes, per_class, seed)
        fitted = {name: model.fit(X[train], y[train]) for name, model in models(X[train]).items()}
        found.append([100 * (1 - model.score(X[test], y[test])) for model in fitted.values()])
    return list(fitted), np.array(found)


def table(folder, name):
    X, y, _ = load(folder, name)
    rows = []
    for task in ("two-class", "multi-class"):
        for per_class, published in PUBLISHED[name, task].items():
            names, found = errors(methods, X, y, task, per_class)
            gains = found[:, 0] - found[:, 2]
            pairs = zip(found.mean(axis=0), published, strict=True)
            cells = [f"{ours:.2f} ({theirs:.2f})" for ours, theirs in pairs]
            gain = f"{gains.mean():.2f} ± {gains.std(ddof=1) / np.sqrt(len(gains)):.2f}"
            rows.append([task, per_class, *cells, gain])
    print(f"{name}: error in %, ours (published); the gain has its standard error\n")
    print_table(["Task", "Images a class", *names, "EMKL's gain on single kernel"], rows)


def settings(folder):
    rows = []
    for name in ("usps", "eth80"):
        X, y, _ = load(folder, name)
        names, found = errors(variants, X, y, "multi-class", 20)
        rows.append([name, *(f"{error:.2f}" for error in found.mean(axis=0))])
    print("EMKL's error in %, multi-class, 20 images a class\n")
    print_table(["", *names], rows)


def times(folder, path):
    """One fit at γ = 0.1, without tuning, on all ten digits."""
    X, y, _ = load(folder, "usps")
    sizes, seconds = [100, 200, 400, 800], []
    for size in sizes:
        train = split(y, np.unique(y), size // 10, 0)[0]
        emkl = partial(kw.EMKLClassifier, scale=None, alpha=0.1, calibrate=False)
        models = {
            "Single kernel": least_squares(X[train], [1], [0.1]),
            "MKL": least_squares(X[train], WIDTH_FACTORS, [0.1]),
            "EMKL": emkl(),
            "EMKL, δ = 1": emkl(delta=1),
        }
        fits = {name: partial(model.fit, X[train], y[train]) for name, model in models.items()}
        seconds.append(list(median_seconds(fits, repeats=3).values()))
    print("Milliseconds for one fit\n")
    cells = [[f"{1000 * value:.0f}" for value in row] for row in seconds]
    print_table(["Rows", *models], [[n, *row] for n, row in zip(sizes, cells, strict=True)])

    figure = Figure(figsize=(5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.loglog(sizes, seconds, marker="o", label=list(models))
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="Training rows (USPS, ten classes)", ylabel="Seconds for one fit")
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    options = parser(__doc__)
    default_figure = Path(__file__).parents[1] / "docs" / "figures" / "emkl_time.png"
    options.add_argument("--figure", type=Path, default=default_figure)
    options.add_argument("--only", choices=["usps", "eth80", "settings", "time"])
    arguments = options.parse_args()
    parts = {
        "usps": partial(table, name="usps"),
        "eth80": partial(table, name="eth80"),
        "settings": settings,
        "time": partial(times, path=arguments.figure),
    }
    for part in [arguments.only] if arguments.only else parts:
        parts[part](arguments.data)
