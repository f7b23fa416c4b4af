"""Random small problems, across estimators, options and awkward data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import euclidean_distances, linear_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline

import kernelweave as kw
from kernelweave.kernels import RBF, BrayCurtis, Linear, Polynomial, Similarity
from kernelweave.transforms import Counts, Image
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
NEED_NO_NEGATIVES = "chi2", "intersection", "braycurtis"
# Sizes at which a small problem learns a metric, and takes the route of rank="auto" on many rows.
SMALL_SIZES = {
    "_FEWEST_ROWS_FOR_METRIC": 8,
    "most_exact_rows": lambda *_: 10,
    "automatic_rank": lambda *_: 6,
    "pool_rows": lambda _: 30,
}
# Each option keeps its default half of the time.
OPTIONS = {
    "kernels": [
        *["rbf", "linear", "cosine", "laplacian", "tanimoto", "chi2", "intersection", "poly"],
        *[["rbf", "linear"], ["rbf", "rbf"], RBF(1e-6), RBF(1e3), Polynomial(2, coef0=0)],
        *["precomputed", "precomputed", linear_kernel, "braycurtis", "auto", "auto", "auto"],
        *[RBF() + Linear(), 2 * RBF() * Polynomial(2)],
    ],
    "kernel": ["laplacian", "chi2", {"v0": "laplacian"}],
    "scale": ["standard", None],
    "normalize": ["sphere", None],
    "weights": [
        *["uniform", "l1", "l2", "simplemkl", "group_lasso", "alignment", "easymkl", "evidence"],
        *[Grid(0.5), LpNorm(1.3), EasyMKL(0), EasyMKL(1), Nonlinear(2), Nonlinear(2, "l2")],
        *["auto", "consensus", "consensus", "by view", "by view"],
    ],
    "n_clusters": [1, 2, 3, 7, [2, 3]],
    "size": [1, 2, 5],
    "c": [1.001, 4, 1000, [2, 16], [0.1, 3]],
    "margin_prior": ["exponential", "gaussian"],
    "per_target_weights": [True],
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
    """An estimator, its training rows, the other arguments of its fit, and new rows.

    `sizes` are to replace those of the module of that name while the problem is solved.
    """

    model: BaseEstimator
    X: np.ndarray | sparse.csr_array | pd.DataFrame
    by_row: dict
    new: np.ndarray | sparse.csr_array | pd.DataFrame
    sizes: dict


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
        if settings.get("kernels") in NEED_NO_NEGATIVES and rng.random() < 0.9:
            X = np.abs(X)
        X[lacks_first_view, views["v0"]] = np.nan
        if X.shape[1] > 9:
            X[rng.random(X.shape) < pick(rng, [0, 0, 0.1])] = np.nan
        if rng.random() < 0.25:
            X, views = with_declared_view(rng, X, views, codes, kind, settings)
        elif rng.random() < 0.3:
            X, views = with_typed_columns(rng, X, views, codes)
            if kind is not kw.SVM2KClassifier and rng.random() < 0.5:
                views = None
        else:
            forms = [np.array, np.asfortranarray, np.float32, sparse.csr_array, in_families]
            X = pick(rng, forms)(X)
            if "transforms" in kind().get_params() and rng.random() < 0.2:
                settings["transforms"] = {"v0": draw_transformer(rng, kind)}
    if settings.get("weights") == "by view":
        shares = {name: pick(rng, [0, 1, 1, 1e3]) for name in views or ()}
        settings["weights"] = shares or "uniform"
    if "reference" in kind().get_params() and len(views or ()) > 1 and rng.random() < 0.5:
        settings["reference"] = pick(rng, list(views))

    model = kind(views, **settings)
    by_row = {"y": draw_outcome(rng, model, codes[:n_rows])}
    if rng.random() < 0.3 and kind is not kw.Signature:
        counts = rng.integers(4, size=n_rows)
        spread = 10 ** rng.uniform(-3, 3, n_rows)
        by_row["sample_weight"] = pick(rng, [counts, spread, spread / spread.sum()])
    if rng.random() < 0.2 and kind is not kw.MKLClustering:
        rows = np.arange(n_rows)
        by_row["groups"] = pick(rng, [rows // 2, rows % 2, codes[:n_rows]])
    sizes = {name: small for name, small in SMALL_SIZES.items() if rng.random() < 0.6}
    return Problem(model, X[:n_rows], by_row, new=X[n_rows - 2 :], sizes=sizes)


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


def in_families(X):
    """A frame whose columns' names show three families."""
    names = [f"{('shape', 'texture', 'colour')[k % 3]}_{k}" for k in range(X.shape[1])]
    return pd.DataFrame(X, columns=names)


def shared_members(X, Z):
    """A kernel on sets."""
    return np.array([[len(x & z) for z in Z] for x in X], float)


def draw_counts(rng, codes):
    shares = rng.dirichlet(np.full(pick(rng, [2, 8, 40]), pick(rng, [0.1, 2])), codes.max() + 1)
    depths = rng.integers(pick(rng, [0, 1]), pick(rng, [3, 500, 10**6]), len(codes))
    counts = rng.multinomial(depths, shares[codes])
    table = pick(rng, [counts, counts / np.maximum(depths, 1)[:, None]])
    return pd.DataFrame(table).add_prefix("taxon"), pick(rng, ["auto", BrayCurtis()]), Counts()


def draw_samples(rng, codes):
    ids = ["007", "NA", "1e5", "=A1", "<b>", *(f"s{k}" for k in range(len(codes) - 5))]
    points = draw_view(rng, codes)
    distances = pd.DataFrame(euclidean_distances(points - points.mean(axis=0)), ids, ids)
    similarities = np.exp(-distances / (1 + distances.max(axis=None)))
    kernels = [
        Similarity.from_distances(distances.iloc[::-1]),
        Similarity(similarities),
        Similarity(similarities.round(1)),  # which is indefinite
    ]
    return pd.DataFrame({"sample": ids}), pick(rng, kernels), None


def draw_sets(rng, codes):
    sets = [frozenset([k, *rng.integers(9, size=rng.integers(3))]) for k in codes]
    return pd.DataFrame({"members": sets}), shared_members, "passthrough"


def draw_images(rng, codes):
    shape = pick(rng, [(1, 1), (5, 7), (6, 4, 3), (3, 3, 4)])
    noise = pick(rng, [1, 50])
    dtype = pick(rng, [np.uint8, np.uint16, float])
    images = [(40 * k + rng.integers(noise, size=shape)).astype(dtype) for k in codes]
    return pd.DataFrame({"photo": images}), pick(rng, ["auto", "rbf"]), Image()


def with_declared_view(rng, X, views, codes, kind, settings):
    """A frame and views, of which the last needs a kernel or a transform. `settings` gain those."""
    table, kernel, transform = pick(rng, [draw_counts, draw_samples, draw_sets, draw_images])(
        rng, codes
    )
    table.loc[rng.random(len(table)) < pick(rng, [0, 0, 0.2])] = np.nan
    frame = pd.DataFrame(X).add_prefix("x")
    named = {name: list(frame.columns[columns]) for name, columns in views.items()}
    last = f"v{len(views) - 1}"
    named[last] = list(table)
    if "kernels" in kind().get_params():
        settings["kernels"] = dict.fromkeys(named, settings.get("kernels", "auto")) | {last: kernel}
    if transform is not None:
        settings["transforms"] = {last: transform}
    return frame.join(table), named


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
        noise = pick(rng, [0, 1]) * rng.normal(size=(n_rows, pick(rng, [1, 3])))
        targets = (codes[:, None] + noise) * pick(rng, [1, 1, 1, 0, 1e-8, 1e8])
        has_selector = "SelectKBest" in str(model.transforms)  # which takes no gaps
        if isinstance(model, kw.MKLRegressor) and targets.shape[1] > 1 and not has_selector:
            targets[:, 1:][rng.random((n_rows, 2)) < pick(rng, [0, 0.2, 0.7])] = np.nan
        return np.squeeze(targets)
    if isinstance(model, kw.MKMEDClassifier | kw.MKLClassifier) and rng.random() < 0.2:
        return np.column_stack([codes > 0, codes % 2, rng.random(n_rows) < 0.2]).astype(int)
    is_signature = isinstance(model, kw.Signature)
    if isinstance(model, kw.MKLSurvival) or (is_signature and rng.random() < 0.3):
        times = rng.exponential(np.exp(-pick(rng, [0, 1, 10]) * codes))
        times = pick(rng, [times, times, times.round(), times * 1e8, np.ones(n_rows)])
        events = rng.random(n_rows) < pick(rng, [0.1, 0.7, 1])
        return pd.DataFrame({"time": times, "event": events})
    if isinstance(model, kw.KernelFusion) and rng.random() < 0.3:
        return None
    return codes
