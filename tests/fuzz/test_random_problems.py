"""A random problem ends in a sound model, or in a warning or an error of our own."""

import traceback
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import trials
from frozen_models import unless_refused
from problems import ESTIMATORS, draw_problem
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

import kernelweave as kw
from kernelweave._runtime import sizes
from kernelweave.inspection import coefficients, explain
from kernelweave.weights import Nonlinear


def first_output(model, X):
    """The scores, or what a model that has none gives."""
    names = ("decision_function", "transform", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def check_signature(model, X):
    n_columns = model.get_support().sum()
    assert model.transform(X).shape == (X.shape[0], n_columns), "the panel is misshapen"
    # A column of text, lists or images holds many features.
    has_objects = any(dtype.kind == "O" for dtype in getattr(X, "dtypes", ()))
    assert n_columns == len(model.table_) or has_objects, "the panel and its table differ"
    shares = model.table_[["stability", "q_value"]].to_numpy(float)
    assert ((shares >= 0) & (shares <= 1)).all(), "a stability or q-value is no share"


def check_outcome(model, X):
    """The methods that only one kind of y has."""
    if isinstance(model, kw.MKLClustering):
        assert np.isfinite(model.embedding_).all(), "the map is not finite"
        assert set(model.labels_) == set(range(model.n_clusters_)), "a cluster is empty"
    elif isinstance(model, kw.MKLSurvival):
        curves = model.predict_survival_function(X)
        curves = np.pad(curves, [(0, 0), (1, 1)], constant_values=(1, 0))
        assert (np.diff(curves) <= 0).all(), "a survival curve rises"
    elif is_regressor(model) and model.calibrate:
        narrow = model.predict_interval(X, coverage=0.5)
        wide = model.predict_interval(X, coverage=0.9)
        middle = model.predict(X)
        middle = np.where(wide[..., 0] == 0, np.maximum(middle, 0), middle)  # as the bounds are
        bounds = [wide[..., 0], narrow[..., 0], middle, narrow[..., 1], wide[..., 1]]
        assert (np.diff(bounds, axis=0) >= 0).all(), "the intervals are not nested"
    elif is_classifier(model) and model.calibrate and len(model.classes_) == 2:
        low = model.threshold_for(sensitivity=0.9)
        high = model.threshold_for(sensitivity=0.5)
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


def check_probabilities(model, X):
    probabilities = model.predict_proba(X)
    predicted = model.predict(X)
    if predicted.ndim == 2:  # several labels for each row
        assert ((probabilities >= 0) & (probabilities <= 1)).all(), "a probability is no share"
        winners = probabilities > 0.5
    else:
        assert np.allclose(probabilities.sum(axis=1), 1), "probabilities do not sum to 1"
        winners = model.classes_[probabilities.argmax(axis=1)]
    assert np.array_equal(winners, predicted), "predict_proba and predict disagree"


def check_batches(model, X, scores):
    if isinstance(model, kw.MKLClustering):  # rounding may break a tie either way
        return
    error = np.abs(first_output(model, X[:1]) - scores[:1]).max()
    assert error <= 1e-3 * np.abs(scores).max() + 1e-6, "a row scores differently alone"


def check_file(model, X, scores, path):
    with unless_refused("model files hold no code"):
        kw.save(model, path)
        again = first_output(kw.load(path), X)
        rounding = 1e-12 if model.transforms else 0
        assert np.allclose(again, scores, rounding, rounding), "the saved model scores differently"


def check_fitted(model, X, folder):
    if isinstance(model, kw.Signature):
        check_signature(model, X)
        return
    scores = first_output(model, X)
    assert np.isfinite(scores).all(), "scores are not finite"
    assert np.isfinite(model.weights_).all(), "weights are not finite"
    assert (model.weights_ >= 0).all(), "a weight is negative"
    assert np.isclose(sum(model.view_weights_.values()), 1), "view weights do not sum to 1"
    if is_classifier(model) and model.calibrate:
        check_probabilities(model, X)
    check_batches(model, X, scores)
    check_explanation(model, X, scores)
    check_file(model, X, scores, folder / "model.kw")
    with unless_refused("on too few rows|support a coverage"):
        check_outcome(model, X)


def is_ours(error):
    """Whether a raise statement in kernelweave made this error, with a message of ours."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return "kernelweave" in Path(frame.filename).parts and frame.line.startswith("raise")


def learn_in_batches(problem):
    """Two passes of partial_fit, over batches of uneven sizes."""
    n_rows = problem.X.shape[0]
    by_position = getattr(problem.X, "iloc", problem.X)
    batches = [rows for rows in np.split(np.arange(n_rows), [n_rows // 3, n_rows - 1]) if len(rows)]
    for rows in batches * 2:
        given = {name: values[rows] for name, values in problem.by_row.items() if name != "groups"}
        if is_classifier(problem.model):
            given["classes"] = np.unique(problem.by_row["y"])
        problem.model.partial_fit(by_position[rows], **given)


def trial(folder, seed):
    problem = draw_problem(seed)
    model = problem.model
    in_batches = hasattr(model, "partial_fit") and seed % 4 == 0
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.dict(vars(sizes), problem.sizes),
    ):
        warnings.simplefilter("error")
        warnings.simplefilter("always", UserWarning)
        try:
            if in_batches:
                learn_in_batches(problem)
            else:
                model.fit(problem.X, **problem.by_row)
            check_fitted(model, problem.new, folder)
        except Exception as error:
            if isinstance(error, ValueError) and is_ours(error):
                return "refused"
            error.add_note(f"The model is {model!r}")
            raise
    if in_batches:
        return "learned in batches"
    stopped = any(entry.category is ConvergenceWarning for entry in caught)
    if hasattr(model, "converged_"):
        assert model.converged_ != stopped, "converged_ and the warning disagree"
    if stopped:
        return "stopped early, with a warning"
    return "converged, with a warning" if caught else "converged"


def two_seeds_for_each_estimator():
    seeds = {kind: [] for kind in ESTIMATORS}
    seed = 0
    while min(map(len, seeds.values())) < 2:
        seeds[type(draw_problem(seed).model)].append(seed)
        seed += 1
    return [seed for own in seeds.values() for seed in own[:2]]


def test_a_random_problem_is_solved_or_refused(long_run, tmp_path):
    seeds = long_run or two_seeds_for_each_estimator()
    counts = trials.counted(trials.in_this_process(partial(trial, tmp_path), seeds))
    if not long_run:
        assert counts["refused"] < len(seeds) / 2
