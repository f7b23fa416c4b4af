"""Write a small model file of each kind to model_files/, beside its input and its outputs.

    python tests/frozen_models.py          the files that are missing
    python tests/frozen_models.py NAME...  these again, which is only for files never released

A released file is never written again: it stands for the files that users hold.
"""

import json
import re
import sys
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from synthetic import make_records, make_smooth

import kernelweave as kw
from kernelweave import kernels, weights
from kernelweave._runtime import sizes

FOLDER = Path(__file__).parent / "model_files"
VIEWS = {"a": slice(0, 10), "b": slice(10, 22)}
# Sizes at which a small exact fit takes only a sample of its rows.
FEW_ROWS = {
    "most_exact_rows": lambda *_: 0,
    "automatic_rank": lambda *_: 2,
    "adaptive_rows": lambda *_: 60,
}
METHODS = (
    *("predict", "predict_proba", "decision_function", "view_contributions", "transform"),
    "predict_survival_function",
)


def make_rows(n_rows, seed):
    """A view of measurements, a view of rare counts, and three classes."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    measured = rng.normal(size=(n_rows, 10)) + (np.arange(10) % 3 == y[:, None])
    counts = rng.poisson(0.03 + 0.2 * (np.arange(12) % 3 == y[:, None]))
    return np.hstack([measured, counts]), y


def make_written():
    """Training data and new rows whose cells are as people write them."""
    records, y = make_records(30)
    frame = pd.DataFrame(
        {
            "sample": [f"S{k:02}" for k in range(30)],
            "price": (100 * records["age"]).map("${:,.2f}".format),
            "day": records["day"].dt.strftime("%d/%m/%Y %H:%M+01:00"),
            "result": np.where(np.arange(30) % 3, "+", "-"),
            "review": records["review"].where(np.arange(30) % 4 > 0, "质量很好我很喜欢"),
            "photo": records["photo"].map(lambda vector: str(list(map(float, vector)))),
            "remark": None,
        }
    )
    return (frame[:24], y[:24]), frame[24:].drop(columns="sample")


def make_photos(n_rows):
    """Small images of floats, as the lists that JSON can hold, beside a number."""
    pixels = np.random.default_rng(0).uniform(0, 3, (n_rows, 4, 5, 3)).round(1)
    return pd.DataFrame({"photo": pixels.tolist(), "size": np.arange(n_rows) % 4})


def make_similarity():
    """A recipe with distances and an indefinite matrix on sample IDs, and a compound kernel."""
    X, y = make_rows(16, 0)
    ids = [f"S{k:02}" for k in range(16)]
    distances = pd.DataFrame(np.abs(X[:, None, :10] - X[:, :10]).sum(axis=2), ids, ids)
    indefinite = np.exp(-distances / 100).round(1)
    frame = pd.DataFrame(np.abs(X[:, :2]), columns=["a", "b"]).assign(sample=ids)
    by_view = {
        "tree": [kernels.Similarity.from_distances(distances), kernels.Similarity(indefinite)],
        "table": 2 * kernels.BrayCurtis() * kernels.RBF() + kernels.Linear(),
    }
    views = {"tree": ["sample"], "table": ["a", "b"]}
    model = kw.MKMEDClassifier(views, kernels=by_view, c=4, weights="uniform")
    return model, (frame[:12], y[:12]), frame[12:]


def make_wide(n_rows):
    """Two classes that two columns in 200 tell apart."""
    X, y = np.random.default_rng(0).normal(size=(n_rows, 200)), np.arange(n_rows) % 3 == 0
    X[y, :2] += 3
    return X, y


def recipes():
    """By name: an estimator, the arguments of its fit (or a list, of its partial fits), and the
    new rows that it is to score.
    """
    (X, y), new = make_rows(24, 0), make_rows(6, 1)[0]
    new[0, VIEWS["b"]] = new[1, 2] = np.nan
    gaps = X.copy()
    gaps[:3, VIEWS["b"]] = gaps[3:5, VIEWS["a"]] = gaps[:, 4] = np.nan
    frame, targets = pd.DataFrame(X).add_prefix("x"), X[:, :2] + y[:, None]
    stack, new_stack = (
        np.dstack([rbf_kernel(own[:, view], X[:, view]) for view in VIEWS.values()])
        for own in (X, np.nan_to_num(new))
    )
    stack[0, :, 1] = stack[:, 0, 1] = new_stack[:, 0, 1] = np.nan
    depths = np.append(np.full(6, 400), np.where(y > 0, 300, 600))
    reads = np.random.default_rng(0).multinomial(depths, np.arange(1, 23) / 253)
    formulas = {"a": [kernels.Polynomial(2), kernels.Cosine(), kernels.Laplacian()]}
    formulas["b"] = [kernels.ChiSquared(), kernels.Tanimoto(), kernels.HistogramIntersection()]
    mixed = np.column_stack([np.abs(X[:, :2]), np.eye(12)[np.arange(24) % 12]])
    rbf = {"views": VIEWS, "kernels": "rbf"}
    named = {"a": frame.columns[:10], "b": np.array(["x12", "x10"], object), "c": range(9, 14)}
    records, new_records = make_records(24, 0)[0], make_records(6, 1)[0]
    times = pd.DataFrame({"time": y + 1, "event": X[:, 0] < 1.5})
    names = [f"{family}_{k}" for family in ("shape", "texture") for k in range(15)]
    families = pd.DataFrame(np.random.default_rng(0).normal(size=(406, 30)).round(2), columns=names)
    smooth, smooth_y, halves = make_smooth(46)
    dated = pd.DataFrame({"x": np.arange(66) % 5, "day": pd.date_range("2020", periods=66)})
    level = np.abs(np.random.default_rng(0).normal(size=66).cumsum() + (np.arange(66) / 20) ** 2)
    photos = make_photos(9)
    wave = np.linspace(0, 10, 100)[:, None]
    skewed = np.exp(2 * np.random.default_rng(0).normal(size=(40, 3)))
    return {
        "mkmed": (kw.MKMEDClassifier(VIEWS), (X, np.array(["x", "y", "z"])[y]), new),
        "label_sets": (kw.MKLClassifier(**rbf), (X, frame[["x0", "x1", "x2"]] > 0.5), new),
        "per_target": (
            kw.MKLRegressor(**rbf, per_target_weights=True),
            (X, np.where(np.eye(24, 2), np.nan, X[:, [0, 12]] + y[:, None])),
            new,
        ),
        "every_scaling": (kw.MKMEDClassifier(VIEWS, weights="uniform"), (X, y > 0), new),
        "every_formula": (
            kw.MKMEDClassifier(VIEWS, kernels=formulas, weights="uniform"),
            (X, y),
            new,
        ),
        "mvmed": (kw.MVMEDClassifier(**rbf, normalize="sphere"), (X, y), new),
        "svm2k": (kw.SVM2KClassifier(**rbf, C={"a": 1, "b": 2}), (X, y), new),
        "linear_sparse": (
            kw.MKLClassifier(VIEWS, kernels="linear", weights=weights.Grid(0.25), multiclass="ovo"),
            (sparse.csr_array(X), y),
            new,
        ),
        "rbf_sparse": (
            kw.MKLClassifier(**rbf, weights=weights.LpNorm(np.inf), calibrate=False),
            (sparse.csr_array(X), y),
            new,
        ),
        "per_class": (
            kw.MKLClassifier(**rbf, weights=weights.LpNorm(2), per_class_weights=True, C=(1, 4)),
            (X.astype(np.float32), y),
            new,
        ),
        "products_missing": (
            kw.MKMEDClassifier(**rbf, weights=weights.Nonlinear(2, weights.LpNorm(2))),
            (gaps, y),
            new,
        ),
        "precomputed": (
            kw.MKMEDClassifier(kernels="precomputed", weights=weights.EasyMKL()),
            (stack, y),
            new_stack,
        ),
        "frame": (
            kw.MKMEDClassifier(
                named,
                kernels="rbf",
                weights=pd.Series({"c": 1, "a": 2, "b": 1}),
                random_state=np.random.RandomState(0),
            ),
            (frame, pd.qcut(frame["x0"], 2)),
            new,
        ),
        "regressor": (kw.MKLRegressor(**rbf, weights=weights.Evidence()), (X, targets), new),
        "svr": (
            kw.MKLRegressor(**rbf, loss="epsilon_insensitive", normalize=None, scale=None),
            (X, targets[:, 0]),
            new,
        ),
        "one_class": (kw.MKLOneClass(VIEWS, kernels=["linear", "rbf"]), (X,), new),
        "fusion": (kw.KernelFusion(**rbf, weights=weights.Alignment()), (X, y), new),
        "fusion_low_rank": (kw.KernelFusion(**rbf, rank=8), (gaps,), new),
        "fusion_shifted": (kw.KernelFusion(VIEWS, weights=weights.Consensus()), (gaps,), new),
        "clustering": (
            kw.MKLClustering(VIEWS, [2, 3], weights=[3, 1], rank=20),
            (gaps + 6 * (np.arange(22) % 3 == y[:, None]),),
            new + 6 * (np.arange(22) % 3 == y[:6, None]),
        ),
        "sampled": (
            kw.MKLRegressor(kernels="rbf", C=10),
            (wave, np.sin(wave[:, 0])),
            wave[:6] + 0.1,
        ),
        "low_rank": (kw.MKMEDClassifier(VIEWS, rank=8), (X, y), new),
        "batches": (
            kw.MKLClassifier(**rbf, rank=8),
            [(X[:18], y[:18], [0, 1, 2]), (X[18:], y[18:])],
            new,
        ),
        "screened": (kw.MKMEDClassifier(), make_wide(40), make_wide(6)[0]),
        "mixed": (kw.MKLRegressor(weights="uniform"), (mixed, targets[:, 0]), mixed[:6] * 2),
        "records": (
            kw.MKMEDClassifier(kernels="rbf", weights="uniform", transforms=kw.transforms.Text()),
            make_records(40, 0),
            make_records(6, 1)[0],
        ),
        "survival": (kw.MKLSurvival(VIEWS), (X, times), new),
        "survival_low_rank": (kw.MKLSurvival(**rbf, rank=8), (gaps, times, 1 + y), new),
        "survival_records": (
            kw.MKLSurvival(kernels="rbf", weights="uniform"),
            (records, times),
            new_records,
        ),
        "clustering_reference": (
            kw.MKLClustering({"a": slice(0, 10), "b": slice(10, 21), "c": [21]}, 2, reference="c"),
            (np.column_stack([gaps[:, :21], np.arange(len(gaps)) // 3 % 3]),),
            np.column_stack([new[:, :21], np.arange(len(new)) % 4]),
        ),
        "clustering_skewed": (kw.MKLClustering(n_clusters=2), (skewed,), skewed[:6] * 1.5),
        "clustering_records": (
            kw.MKLClustering(n_clusters=2, weights="uniform"),
            (records.drop(columns="review"),),
            new_records.drop(columns="review"),
        ),
        "written_cells": (kw.MKMEDClassifier(kernels="rbf", c=4), *make_written()),
        "intervals": (kw.MKLRegressor(**rbf), (X, targets), new),
        "later_rows": (
            kw.MKLRegressor(kernels=["rbf", "linear"], weights="uniform"),
            (dated[:60], level[:60], None, np.arange(60) // 2),
            dated[57:],
        ),
        "counts": (
            kw.MKMEDClassifier(
                {"few": [1, 3, 4], "all": slice(0, 22)},
                transforms=kw.transforms.Counts(),
                weights="uniform",
            ),
            (reads[6:], y > 0),
            reads[:6],
        ),
        "similarity": make_similarity(),
        "metric": (
            kw.MKMEDClassifier(
                weights={"all:rbf(relevant)": 0.5, "all:rbf(quantile of shape)": 0.5},
                c=0.3,
                margin_prior="gaussian",
                rank=8,
            ),
            (families[6:], families["shape_0"][6:] ** 2 > 0.5),
            families[:6],
        ),
        "thresholds": (kw.MKMEDClassifier(**rbf), (X, y > 0), new),
        "slopes": (kw.MKLRegressor(VIEWS, kernels="linear"), (X, targets[:, 0]), new),
        "batches_intervals": (
            kw.MKLRegressor(**rbf, rank=8),
            [(X[:18], targets[:18, 0]), (X[18:], targets[18:, 0])],
            new,
        ),
        "default_products": (
            kw.MKLRegressor(halves),
            (smooth[6:], smooth_y[6:] + 2 * smooth[6:, 0] * smooth[6:, 3]),
            smooth[:6],
        ),
        "images": (
            kw.EMKLClassifier(
                kernel={"photo": "laplacian"}, transforms={"photo": kw.transforms.Image()}
            ),
            (photos[3:], np.arange(6) % 3),
            photos[:3],
        ),
        "emkl_weights": (kw.EMKLClassifier(VIEWS, weights=[3, 1]), (X, y), new),
        "emkl": (kw.EMKLClassifier(VIEWS), (X, y), new),
        "emkl_regressor": (kw.EMKLRegressor(VIEWS, rank=12), (gaps, targets[:, 0]), new),
    }


def fitted(estimator, arguments):
    if isinstance(arguments, tuple):
        return estimator.fit(*arguments)
    for batch in arguments:
        estimator.partial_fit(*batch)
    return estimator


def as_input(model, X):
    if X.dtype.kind == "U":  # typed columns, kept as JSON
        return pd.DataFrame(json.loads(X.item()))
    if hasattr(model, "feature_names_in_"):
        return pd.DataFrame(X, columns=model.feature_names_in_)
    return X


@contextmanager
def unless_refused(words):
    """For what only some models can give."""
    try:
        yield
    except ValueError as error:
        if not re.search(words, str(error)):
            raise


def outputs(model, X):
    """What every method of the model makes of X. Labels are given as text."""
    X = as_input(model, X)
    with warnings.catch_warnings(), unless_refused("by an earlier release|several labels"):
        warnings.filterwarnings("ignore", "Views that every training row had")
        found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
        if hasattr(model, "predict_interval"):
            found["predict_interval"] = model.predict_interval(X)
        if hasattr(model, "variance_components_"):
            found["variance_components_"] = np.array(list(model.variance_components_.values()))
            found["return_std"] = model.predict(X, return_std=True)[1]
        if hasattr(model, "threshold_for"):
            targets = {"sensitivity": 0.8}, {"specificity": 0.8}
            found["threshold_for"] = np.array([model.threshold_for(**own) for own in targets])
    return {name: own if own.dtype.kind == "f" else own.astype(str) for name, own in found.items()}


def main(again):
    known = recipes()
    if unknown := set(again) - set(known):
        sys.exit(f"There is no recipe {sorted(unknown)}; they are {list(known)}.")
    for name, (estimator, arguments, new) in known.items():
        if name in again or not (FOLDER / f"{name}.kw").exists():
            with mock.patch.multiple(sizes, **FEW_ROWS) if name == "sampled" else nullcontext():
                model = fitted(estimator, arguments)
            if isinstance(new, pd.DataFrame):
                new = np.array(new.to_json(orient="records", date_format="iso"))
            np.savez(FOLDER / f"{name}.npz", X=new, **outputs(model, new))
            kw.save(model, FOLDER / f"{name}.kw")
            print("Wrote", name)


if __name__ == "__main__":
    main(sys.argv[1:])
