"""SimpleMKL's table, and the time to solve its largest problem against a loop around SVC."""

from functools import partial

import numpy as np
from common import load, median_seconds, parser, print_table
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernelweave as kw
from kernelweave.weights import LpNorm

WIDTHS = [0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20]
PUBLISHED = {
    "liver": ("65.9 ± 2.3", "11 / 91"),
    "pima": ("76.5 ± 2.6", "15 / 117"),
    "ionosphere": ("91.5 ± 2.5", "24 / 442"),
    "wpbc": ("76.7 ± 1.2", "16 / 442"),
    "sonar": ("80.6 ± 5.1", "37 / 793"),
}


def kernel_stack(train, test):
    """Thirteen kernels on all features and on each alone, of unit trace: (n_rows, n_train, m)."""
    varying = train.std(axis=0) > 0
    rows = StandardScaler().fit(train[:, varying]).transform(np.vstack([train, test])[:, varying])
    kernels = []
    for part in [rows, *rows.T[:, :, None]]:
        products, norms = part @ part[: len(train)].T, (part**2).sum(axis=1)
        squares = norms[:, None] + norms[: len(train)] - 2 * products
        kernels += [np.exp(-squares / (2 * width**2)) for width in WIDTHS]
        kernels += [(products + 1) ** degree for degree in (1, 2, 3)]
    return np.moveaxis(np.array([K / K.trace() for K in kernels]), 0, 2)


def model(**weights):
    settings = {"kernels": "precomputed", "normalize": None, "C": 100, "calibrate": False}
    return kw.MKLClassifier(weights=LpNorm(**weights), **settings)


def table(folder):
    for name, (accuracy, kept) in PUBLISHED.items():
        X, y, _ = load(folder, name)
        scores, counts = [], []
        for train, test in StratifiedShuffleSplit(20, train_size=0.7, random_state=0).split(X, y):
            K = kernel_stack(X[train], X[test])
            fitted = model().fit(K[: len(train)], y[train])
            scores.append(100 * fitted.score(K[len(train) :], y[test]))
            counts.append(np.count_nonzero(fitted.weights_))
        ours = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
        yield name, ours, accuracy, f"{np.mean(counts):.0f} / {K.shape[2]}", kept


def group_lasso_around_svc(kernels, y, tol=1e-3):
    """`kernels` is (m, n * n). Returns the objective."""
    weights = np.full(len(kernels), 1 / len(kernels))
    while True:
        svc = SVC(kernel="precomputed", C=100).fit((weights @ kernels).reshape(len(y), -1), y)
        a = np.zeros(len(y))
        a[svc.support_] = svc.dual_coef_[0]
        squares = kernels @ np.outer(a, a).ravel()
        objective = np.abs(a).sum() - weights @ squares / 2
        if (squares.max() - weights @ squares) / 2 <= tol * objective:
            return objective
        weights *= np.sqrt(np.maximum(squares, 0))
        weights /= weights.sum()


def speed(folder, names):
    X, y, _ = load(folder, "sonar")
    K = np.ascontiguousarray(kernel_stack(X, X[:0]))
    flat = np.ascontiguousarray(K.reshape(-1, K.shape[2]).T)
    objectives = {}

    def ours(solver):
        objectives[solver] = model(solver=solver).fit(K, y).objective_

    def peer():
        objectives["loop around SVC"] = group_lasso_around_svc(flat, y)

    solvers = {name: partial(ours, name) for name in names}
    seconds = median_seconds({"loop around SVC": peer, **solvers}, repeats=1)
    for name, value in seconds.items():
        yield (
            name,
            f"{value:.2f}",
            f"{seconds['loop around SVC'] / value:.1f}",
            f"{objectives[name]:.1f}",
        )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=["table", "speed"])
    options.add_argument("--solvers", nargs="+", default=["newton", "simplemkl", "group_lasso"])
    arguments = options.parse_args()
    if arguments.only != "speed":
        print_table(
            ["", "Accuracy, %", "Published", "Kernels kept", "Published"], table(arguments.data)
        )
    if arguments.only != "table":
        print_table(
            ["sonar, 793 kernels", "Seconds", "Times as fast", "Objective"],
            speed(arguments.data, arguments.solvers),
        )
