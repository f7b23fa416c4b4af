"""SimpleMKL's table, and the time to solve its largest problem."""

from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernelweave as kw
from benchmarks.shared.data import load
from benchmarks.shared.measuring import median_seconds
from benchmarks.shared.output import table

C = 100
WIDTHS = [0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20]
# The accuracy in %, and the kernels kept.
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
    scaler = StandardScaler().fit(train[:, varying])
    rows = scaler.transform(np.vstack([train, test])[:, varying])
    kernels = []
    for part in [rows, *np.hsplit(rows, rows.shape[1])]:
        products = part @ part[: len(train)].T
        norms = (part**2).sum(axis=1)
        squares = norms[:, None] + norms[: len(train)] - 2 * products
        kernels += [np.exp(-squares / (2 * width**2)) for width in WIDTHS]
        kernels += [(products + 1) ** degree for degree in (1, 2, 3)]
    return np.moveaxis(np.array([kernel / kernel.trace() for kernel in kernels]), 0, 2)


def make_model(solver="newton"):
    weights = kw.weights.LpNorm(solver=solver)
    return kw.MKLClassifier(
        kernels="precomputed", weights=weights, C=C, normalize=None, calibrate=False
    )


def accuracy(options):
    """SimpleMKL's table."""
    splitter = StratifiedShuffleSplit(options.repeats(20), train_size=0.7, random_state=0)
    with table("", "Accuracy, %", "Published", "Kernels kept", "Published") as row:
        for name in options.chosen_sets(PUBLISHED):
            scores = []
            counts = []
            for train, test in load(options, name).splits(splitter):
                stack = kernel_stack(train.X, test.X)
                model = make_model().fit(stack[: len(train)], train.y)
                scores.append(100 * model.score(stack[len(train) :], test.y))
                counts.append(np.count_nonzero(model.weights_))
            score = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
            kept = f"{np.mean(counts):.0f} / {stack.shape[2]}"
            published_score, published_kept = PUBLISHED[name]
            row(name, score, published_score, kept, published_kept)


class LoopAroundSVC:
    """The group-lasso update of the weights, with scikit-learn's SVC as the inner solver."""

    def fit(self, kernels, y):
        """`kernels` is (m, n * n)."""
        weights = np.full(len(kernels), 1 / len(kernels))
        while True:
            combined = (weights @ kernels).reshape(len(y), len(y))
            svc = SVC(kernel="precomputed", C=C).fit(combined, y)
            coef = np.zeros(len(y))
            coef[svc.support_] = svc.dual_coef_[0]
            squares = kernels @ np.outer(coef, coef).ravel()
            self.objective_ = np.abs(coef).sum() - weights @ squares / 2
            gap = (squares.max() - weights @ squares) / 2
            if gap <= 1e-3 * self.objective_:
                return self
            weights *= np.sqrt(np.maximum(squares, 0))
            weights /= weights.sum()


def times(options):
    """Each of LpNorm's solvers on SimpleMKL's largest problem, against a loop around SVC."""
    data = load(options, "sonar")
    stack = np.ascontiguousarray(kernel_stack(data.X, data.X[:0]))
    flat = np.ascontiguousarray(stack.reshape(-1, stack.shape[2]).T)
    solvers = {name: make_model(name) for name in ("newton", "simplemkl", "group_lasso")}
    peer = "loop around SVC"
    models = {peer: LoopAroundSVC()} | options.chosen_methods(solvers)
    fits = {}
    for name, model in models.items():
        fits[name] = partial(model.fit, flat if name == peer else stack, data.y)
    spent = median_seconds(fits, repeats=1)
    with table(f"sonar, {len(flat)} kernels", "Seconds", "Times as fast", "Objective") as row:
        for name, time in spent.items():
            row(name, f"{time:.2f}", f"{spent[peer] / time:.1f}", f"{models[name].objective_:.1f}")
