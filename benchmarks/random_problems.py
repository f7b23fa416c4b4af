"""Random small problems, across estimators, options and awkward data.

Each must end with finite scores and `converged_` true, or with a warning or an error of our own.
Anything else is a fault, and is printed with the seed that repeats it.

    python benchmarks/random_problems.py [--count 1000] [--first 0] [--show]
"""

import argparse
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline

import kernelweave as kw
from kernelweave.inspection import coefficients, explain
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


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_view(rng, codes):
    n_rows, width = len(codes), pick(rng, [1, 2, 5, 30, 60])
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


def closeness(X, y):
    """A selector's score that takes any table and any kind of y."""
    first = pd.factorize(pd.DataFrame(y).iloc[:, 0])[0] == 0
    return np.abs(X.T @ (first - first.mean()))


def draw_problem(seed):
    """An estimator, the arguments of its fit, and new rows."""
    rng = np.random.default_rng(seed)
    kind, n_rows = pick(rng, ESTIMATORS), pick(rng, [2, 3, 5, 8, 13, 20, 40, 40, 70, 70, 120])
    n_classes = pick(rng, [2, 2, 3, 5])
    codes = rng.choice(n_classes, n_rows + 6, p=rng.dirichlet(np.full(n_classes, 2)))
    codes[:2] = 0, 1
    n_views = 2 if kind is kw.SVM2KClassifier else pick(rng, [1, 2, 2, 3])
    X, views = kw.join_views({f"v{k}": draw_view(rng, codes) for k in range(n_views)})
    if rng.random() < 0.2:  # repeats, which may have other labels
        X = X[rng.integers(len(X) // 3, size=len(X))]

    defaults = kind().get_params()
    options = OPTIONS | {"loss": ["epsilon_insensitive"]}
    if kind is kw.MKLClassifier:
        options["loss"] = ["squared_hinge", "squared_error"]
    settings = {
        name: pick(rng, values)
        for name, values in options.items()
        if rng.random() < 0.5 and name in defaults
    }
    lacking = rng.random(len(X)) < pick(rng, [0, 0, 0.2, 0.6]) * (n_views > 1)
    if settings.get("kernels") == "precomputed":
        formula = pick(rng, [rbf_kernel, linear_kernel])
        X = np.dstack([formula(X[:, columns]) for columns in views.values()])
        X[lacking, :, 0] = X[:, lacking, 0] = np.nan
        X, views = X[:, :n_rows], None
    else:
        if settings.get("kernels") in ("chi2", "intersection") and rng.random() < 0.9:
            X = np.abs(X)
        X[lacking, views["v0"]] = np.nan
        if X.shape[1] > 9:
            X[rng.random(X.shape) < pick(rng, [0, 0, 0.1])] = np.nan
        if is_typed := rng.random() < 0.25:
            typed = {f"t{k}": draw_column(rng, codes) for k in range(pick(rng, [1, 2, 4]))}
            X = pd.DataFrame(X).add_prefix("x")
            views = {name: list(X.columns[own]) for name, own in views.items()}
            views[pick(rng, [f"v{n_views - 1}", "v1"])] = [*typed, *X.columns[: rng.integers(2)]]
            X = X.assign(**typed)
            views = None if kind is not kw.SVM2KClassifier and rng.random() < 0.5 else views
        else:
            X = pick(rng, [np.array, np.asfortranarray, np.float32, sparse.csr_array])(X)
        if "transforms" in defaults and not is_typed and rng.random() < 0.2:
            selects = rng.random() < 0.5 and kind not in UNSUPERVISED
            steps = [SimpleImputer(keep_empty_features=True), SelectKBest(closeness, k=1)]
            settings["transforms"] = {"v0": make_pipeline(*steps[: 1 + selects])}
    if settings.get("weights") == "by view":
        shares = {name: pick(rng, [0, 1, 1, 1e3]) for name in views or ()}
        settings["weights"] = shares or "uniform"

    model, y = kind(views, **settings), codes[:n_rows]
    if is_regressor(model):
        noise = pick(rng, [0, 1]) * rng.normal(size=(n_rows, pick(rng, [1, 1, 3])))
        y = np.squeeze(y[:, None] + noise) * pick(rng, [1, 1, 1, 0, 1e-8, 1e8])
    if kind is kw.MKLSurvival or (kind is kw.Signature and rng.random() < 0.3):
        times = rng.exponential(np.exp(-pick(rng, [0, 1, 10]) * y))
        times = pick(rng, [times, times, times.round(), times * 1e8, np.ones(n_rows)])
        y = pd.DataFrame({"time": times, "event": rng.random(n_rows) < pick(rng, [0.1, 0.7, 1])})
    by_row = {"y": None if kind is kw.KernelFusion and rng.random() < 0.3 else y}
    if rng.random() < 0.3 and kind is not kw.Signature:
        counts, spread = rng.integers(4, size=n_rows), 10 ** rng.uniform(-3, 3, n_rows)
        by_row["sample_weight"] = pick(rng, [counts, spread, spread / spread.sum()])
    if rng.random() < 0.2 and kind is not kw.MKLClustering:
        by_row["groups"] = pick(
            rng, [np.arange(n_rows) // 2, np.arange(n_rows) % 2, codes[:n_rows]]
        )
    return model, X[:n_rows], by_row, X[n_rows - 2 :]


def scores_of(model, X):
    names = ("decision_function", "transform", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def check_signature(model, X):
    assert model.transform(X).shape == (X.shape[0], len(model.table_)), "the panel is misshapen"
    shares = model.table_[["stability", "q_value"]].to_numpy(float)
    assert ((shares >= 0) & (shares <= 1)).all(), "a stability or q-value is no share"


def check_outcome(model, X):
    """The methods that only one kind of y has."""
    if isinstance(model, kw.MKLClustering):
        assert np.isfinite(model.embedding_).all(), "the map is not finite"
        assert set(model.labels_) == set(range(model.n_clusters_)), "a cluster is empty"
    elif isinstance(model, kw.MKLSurvival):
        curves = np.pad(
            model.predict_survival_function(X), [(0, 0), (1, 1)], constant_values=(1, 0)
        )
        assert (np.diff(curves) <= 0).all(), "a survival curve rises"
    elif is_regressor(model) and model.calibrate:
        narrow, wide = (model.predict_interval(X, coverage) for coverage in (0.5, 0.9))
        bounds = [wide[..., 0], narrow[..., 0], model.predict(X), narrow[..., 1], wide[..., 1]]
        assert (np.diff(bounds, axis=0) >= 0).all(), "the intervals are not nested"
    elif is_classifier(model) and model.calibrate and len(model.classes_) == 2:
        low, high = (model.threshold_for(sensitivity=share) for share in (0.9, 0.5))
        assert 0 <= low <= high <= 1, "the thresholds are out of order"
        assert 0 <= model.threshold_for(specificity=0.9) <= 1, "a threshold is no probability"


def check_explanation(model, X, scores):
    kernels = getattr(model, "kernels", None)
    if kernels == "precomputed" or isinstance(model, kw.KernelFusion | kw.MKLClustering):
        return
    first = model.classes_[0] if is_classifier(model) else 0
    parts = explain(model, X, target=first if scores.ndim > 1 else None).to_numpy()
    assert np.isfinite(parts).all(), "an explanation is not finite"
    if scores.ndim == 1:
        size = np.abs(parts).max() + np.abs(scores).max()
        assert np.ptp(parts.sum(axis=1) - scores) <= 1e-3 * size + 1e-9, "the parts do not add up"
    has_products = isinstance(getattr(model, "weights", None), Nonlinear)
    if kernels == "linear" and model.normalize != "sphere" and not has_products:
        assert np.isfinite(coefficients(model).to_numpy()).all(), "a slope is not finite"


def check_fitted(model, X, folder):
    if isinstance(model, kw.Signature):
        check_signature(model, X)
        return
    scores = scores_of(model, X)
    assert np.isfinite(scores).all(), "scores are not finite"
    assert np.isfinite(model.weights_).all(), "weights are not finite"
    assert (model.weights_ >= 0).all(), "a weight is negative"
    assert np.isclose(sum(model.view_weights_.values()), 1), "view weights do not sum to 1"
    if is_classifier(model) and model.calibrate:
        probabilities = model.predict_proba(X)
        assert np.allclose(probabilities.sum(axis=1), 1), "probabilities do not sum to 1"
        winners = model.classes_[probabilities.argmax(axis=1)]
        assert np.array_equal(winners, model.predict(X)), "predict_proba and predict disagree"
    check_explanation(model, X, scores)
    if getattr(model, "kernels", None) is not linear_kernel and not model.transforms:
        kw.save(model, folder / "model.kw")
        again = scores_of(kw.load(folder / "model.kw"), X)
        assert np.array_equal(again, scores), "the saved model scores differently"
    try:
        check_outcome(model, X)
    except ValueError as error:
        if "on too few rows" not in str(error):  # for a threshold or an interval
            raise


def is_ours(error):
    """Whether a raise statement in kernelweave made this error, with a message of ours."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return "kernelweave" in Path(frame.filename).parts and frame.line.startswith("raise")


def in_batches(model, X, by_row):
    """Two passes of partial_fit, over batches of uneven sizes."""
    classes = {"classes": np.unique(by_row["y"])} if is_classifier(model) else {}
    batches = np.split(np.arange(X.shape[0]), [X.shape[0] // 3, X.shape[0] - 1])
    for rows in filter(len, batches * 2):
        own = {name: values[rows] for name, values in by_row.items() if name != "groups"}
        model.partial_fit(getattr(X, "iloc", X)[rows], **own, **classes)
    return model


def outcome_of(seed, folder):
    """How the problem ended, and the message if it had one."""
    model, X, by_row, new = draw_problem(seed)
    batched = hasattr(model, "partial_fit") and seed % 4 == 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            fitted = in_batches(model, X, by_row) if batched else model.fit(X, **by_row)
            check_fitted(fitted, new, folder)
        except Exception as error:
            if isinstance(error, ValueError) and is_ours(error):
                return "refused", str(error)
            return "fault", traceback.format_exc(-3)
    if batched:
        return "learned in batches", str(caught[0].message) if caught else ""
    stops = [entry for entry in caught if entry.category is ConvergenceWarning]
    if bool(stops) == getattr(model, "converged_", not stops):
        return "fault", "converged_ and the warning disagree"
    if stops:
        return "stopped early, with a warning", str(stops[0].message)
    return ("converged, with a warning", str(caught[0].message)) if caught else ("converged", "")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--count", type=int, default=1000)
    options.add_argument("--first", type=int, default=0, help="the first seed")
    options.add_argument("--show", action="store_true", help="print every message")
    arguments, counts = options.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(arguments.first, arguments.first + arguments.count):
            outcome, message = outcome_of(seed, Path(folder))
            counts[outcome] += 1
            if outcome == "fault" or (arguments.show and message):
                model = " ".join(repr(draw_problem(seed)[0]).split())
                print(f"Seed {seed}, {outcome}: {message}\n    {model}", flush=True)
    print_table(["Outcome", "Problems"], counts.most_common())
    sys.exit(counts["fault"] > 0)


if __name__ == "__main__":
    main()
