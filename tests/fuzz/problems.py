"""Random small problems, across estimators, options and awkward data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline

import kernelweave as kw
from kernelweave.kernels import RBF, Polynomial
from kernelweave.weights import EasyMKL, Grid, LpNorm, Nonlinear

ESTIMATORS = [
    *[kw.MKMEDClassifier, kw.MKLClassifier] * 2,
    kw.MVMEDClassifier,
    kw.SVM2KClassifier,
    kw.MKLRegressor,
    kw.MKLOneClass,
    kw.KernelFusion,
    kw.EMKLClassifier,
    kw.EMKLRegressor,
    *[kw.MKLSurvival, kw.MKLClustering] * 2,
    kw.Signature,
]
UNSUPERVISED = kw.MKLOneClass, kw.KernelFusion, kw.MKLClustering
# Each option keeps its default half of the time.
OPTIONS = {
    "kernels": [
        *["rbf", "linear", "cosine", "laplacian", "tanimoto", "chi2", "intersection", "poly"],
        *[["rbf", "linear"], ["rbf", "rbf"], RBF(1e-6), RBF(1e3), Polynomial(2, coef0=0)],
        *["precomputed", "precomputed", linear_kernel],
    ],
    "scale": ["standard", None],
    "normalize": ["sphere", None],
    "weights": [
        *["uniform", "l1", "l2", "simplemkl", "group_lasso", "alignment", "easymkl", "evidence"],
        *[Grid(0.5), LpNorm(1.3), EasyMKL(0), EasyMKL(1), Nonlinear(2), Nonlinear(2, "l2")],
        *["auto", "consensus", "consensus", "by view", "by view"],
    ],
    "n_clusters": [1, 2, 3, 7, [2, 3]],
    "size": [1, 2, 5],
    "c": [1.001, 4, 1000, [2, 16]],
    "C": [1e-4, 1, 1000, [0.1, 10]],
    "D": [0, 10],
    "epsilon": [0, 5],
    "nu": [0.001, 0.1, 1],
    "bandwidth": ["auto", "neighbor", "mean", "median", "global", 1e-3, 1e3],
    "alpha": [1e-8, 1, [0.1, 10]],
    "delta": [0, 0.01, 10],
    "multiclass": ["ovr", "ovo"],
    "per_class_weights": [True],
    "class_weight": ["balanced", {0: 100}, {0: 0}],
    "calibrate": [False],
    "tol": [1e-6, 0.1],
    "rank": [None, 1, 5, 1000],
    "max_memory": ["300KB", "1GB"],
    "n_jobs": [1],
}


@dataclass
class Problem:
    """An estimator, its training rows, the other arguments of its fit, and new rows."""

    model: BaseEstimator
    X: np.ndarray | sparse.csr_array | pd.DataFrame
    by_row: dict
    new: np.ndarray | sparse.csr_array | pd.DataFrame


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    kind = pick(rng, ESTIMATORS)
    n_rows = pick(rng, [2, 3, 5, 8, 13, 20, 40, 40, 70, 70, 120])
    n_classes = pick(rng, [2, 2, 3, 5])
    codes = rng.choice(n_classes, n_rows + 6, p=rng.dirichlet(np.full(n_classes, 2)))
    codes[:2] = [0, 1]
    n_views = 2 if kind is kw.SVM2KClassifier else pick(rng, [1, 2, 2, 3])
    X, views = kw.join_views({f"v{k}": draw_view(rng, codes) for k in range(n_views)})
    if rng.random() < 0.2:  # repeats, which may have other labels
        X = X[rng.integers(len(X) // 3, size=len(X))]

    settings = draw_settings(rng, kind)
    lacks_first_view = rng.random(len(X)) < pick(rng, [0, 0, 0.2, 0.6])
    if n_views == 1:
        lacks_first_view[:] = False
    if settings.get("kernels") == "precomputed":
        X = as_kernels(rng, X, views, lacks_first_view)[:, :n_rows]
        views = None
    else:
        if settings.get("kernels") in ("chi2", "intersection") and rng.random() < 0.9:
            X = np.abs(X)
        X[lacks_first_view, views["v0"]] = np.nan
        if X.shape[1] > 9:
            X[rng.random(X.shape) < pick(rng, [0, 0, 0.1])] = np.nan
        if rng.random() < 0.25:
            X, views = with_typed_columns(rng, X, views, codes)
            if kind is not kw.SVM2KClassifier and rng.random() < 0.5:
                views = None
        else:
            X = pick(rng, [np.array, np.asfortranarray, np.float32, sparse.csr_array])(X)
            if "transforms" in kind().get_params() and rng.random() < 0.2:
                settings["transforms"] = {"v0": draw_transformer(rng, kind)}
    if settings.get("weights") == "by view":
        shares = {name: pick(rng, [0, 1, 1, 1e3]) for name in views or ()}
        settings["weights"] = shares or "uniform"

    model = kind(views, **settings)
    by_row = {"y": draw_outcome(rng, model, codes[:n_rows])}
    if rng.random() < 0.3 and kind is not kw.Signature:
        counts = rng.integers(4, size=n_rows)
        spread = 10 ** rng.uniform(-3, 3, n_rows)
        by_row["sample_weight"] = pick(rng, [counts, spread, spread / spread.sum()])
    if rng.random() < 0.2 and kind is not kw.MKLClustering:
        rows = np.arange(n_rows)
        by_row["groups"] = pick(rng, [rows // 2, rows % 2, codes[:n_rows]])
    return Problem(model, X[:n_rows], by_row, new=X[n_rows - 2 :])


def draw_settings(rng, kind):
    losses = ["epsilon_insensitive"]
    if kind is kw.MKLClassifier:
        losses = ["squared_hinge", "squared_error"]
    known = kind().get_params()
    settings = {}
    for name, values in (OPTIONS | {"loss": losses}).items():
        if rng.random() < 0.5 and name in known:
            settings[name] = pick(rng, values)
    return settings


def draw_view(rng, codes):
    n_rows = len(codes)
    width = pick(rng, [1, 2, 5, 30, 60])
    table = rng.normal(size=(n_rows, width))
    table += pick(rng, [0, 1, 5]) * rng.normal(size=(codes.max() + 1, width))[codes]
    kinds = [
        *[lambda: table] * 4,
        lambda: np.floor(np.maximum(table, 0)),
        lambda: (table > 0).astype(float),
        lambda: np.exp(3 * table),
        lambda: np.round(table),
        lambda: np.full_like(table, pick(rng, [0, 0.1, 7])),
        lambda: table + 1e4,
        lambda: table * 10.0 ** rng.integers(-9, 10, width),
        lambda: table * (rng.random((n_rows, 1)) < 0.5),
        lambda: np.outer(table[:, 0], rng.normal(size=width)),
    ]
    return pick(rng, kinds)()


def draw_column(rng, codes):
    """Text, categories, dates or lists, with gaps."""
    n_rows = len(codes)
    words = np.array(["good", "bad", "fair", "naïve", "007", "NA", "<b>", "=A1", "好", "!"])
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(codes * rng.integers(400, size=n_rows), "D")
    kinds = [
        lambda: [" ".join([words[k], *rng.choice(words, rng.integers(3, 9))]) for k in codes],
        lambda: [pick(rng, ["", " ", "the very same words again and again"]) for _ in codes],
        lambda: words[codes],
        lambda: pd.Categorical(rng.integers(pick(rng, [1, 3, 50]), size=n_rows)),
        lambda: [f"id{k}" for k in range(n_rows)],
        lambda: days,
        lambda: days.strftime("%Y-%m-%d"),
        lambda: days - days[0],
        lambda: codes > 0,
        lambda: list(rng.normal(size=(n_rows, 3)) + codes[:, None]),
    ]
    return pd.Series(pick(rng, kinds)()).mask(rng.random(n_rows) < pick(rng, [0, 0, 0.2, 0.9]))


def as_kernels(rng, X, views, lacks_first_view):
    formula = pick(rng, [rbf_kernel, linear_kernel])
    stack = np.dstack([formula(X[:, columns]) for columns in views.values()])
    stack[lacks_first_view, :, 0] = np.nan
    stack[:, lacks_first_view, 0] = np.nan
    return stack


def with_typed_columns(rng, X, views, codes):
    """A frame with more kinds of column, and views of which one holds those."""
    typed = {f"t{k}": draw_column(rng, codes) for k in range(pick(rng, [1, 2, 4]))}
    frame = pd.DataFrame(X).add_prefix("x")
    named = {name: list(frame.columns[columns]) for name, columns in views.items()}
    mixed = [*typed, *frame.columns[: rng.integers(2)]]
    named[pick(rng, [f"v{len(views) - 1}", "v1"])] = mixed
    return frame.assign(**typed), named


def closeness(X, y):
    """A selector's score that takes any table and any kind of y."""
    codes, _ = pd.factorize(pd.DataFrame(y).iloc[:, 0])
    is_first = codes == 0
    return np.abs(X.T @ (is_first - is_first.mean()))


def draw_transformer(rng, kind):
    steps = [SimpleImputer(keep_empty_features=True)]
    if rng.random() < 0.5 and kind not in UNSUPERVISED:
        steps.append(SelectKBest(closeness, k=1))
    return make_pipeline(*steps)


def draw_outcome(rng, model, codes):
    n_rows = len(codes)
    if is_regressor(model):
        noise = pick(rng, [0, 1]) * rng.normal(size=(n_rows, pick(rng, [1, 1, 3])))
        return np.squeeze(codes[:, None] + noise) * pick(rng, [1, 1, 1, 0, 1e-8, 1e8])
    is_signature = isinstance(model, kw.Signature)
    if isinstance(model, kw.MKLSurvival) or (is_signature and rng.random() < 0.3):
        times = rng.exponential(np.exp(-pick(rng, [0, 1, 10]) * codes))
        times = pick(rng, [times, times, times.round(), times * 1e8, np.ones(n_rows)])
        events = rng.random(n_rows) < pick(rng, [0.1, 0.7, 1])
        return pd.DataFrame({"time": times, "event": events})
    if isinstance(model, kw.KernelFusion) and rng.random() < 0.3:
        return None
    return codes
