"""Every pair of options works together, or is refused before any kernel is computed."""

from itertools import combinations, product

import numpy as np
import pytest
from estimators import each, make, scores
from reference import rbf_stack
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.validation import has_fit_parameter
from synthetic import make_views

import kernelweave as kw
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave.kernels import RBF, Linear
from kernelweave.weights import Grid

N_TRAIN = 24
BY_ROW = ("sample_weight", "groups")
NEED_LABELS = ("alignment", "easymkl", Grid(0.5), "nonlinear")
OPTIONS = {
    "weights": ["uniform", "auto", "l1", "consensus", *NEED_LABELS],
    "input": ["dense", "sparse", "missing", "precomputed"],
    "loss": ["hinge", "squared_hinge", "squared_error"],
    "normalize": ["trace", "sphere", None],
    "kernels": ["rbf", ["linear", "laplacian"], RBF() * RBF() + 0.1 * Linear()],
    "kernel": ["rbf", "laplacian"],
    "transforms": [None, MaxAbsScaler()],
    "n_clusters": [3, [2, 3]],
    "rank": [None, 8],
    "scale": ["auto", None],
    "c": [4, [2, 8]],
    "margin_prior": ["auto", "gaussian"],
    "C": [1, [0.3, 3]],
    "bandwidth": ["neighbor", "auto", "global"],
    "alpha": [0.1, "auto"],
    "delta": [0, 0.1],
    "multiclass": ["ovr", "ovo"],
    "per_class_weights": [False, True],
    "calibrate": [False, True],
    "class_weight": [None, "balanced"],
    "warm_start": [False, True],
    "max_memory": ["auto", "2MB"],
    "sample_weight": [None, np.arange(N_TRAIN) % 4],
    "groups": [None, np.arange(N_TRAIN) // 2],
}


def refusal(name, chosen):
    """The error that these options must get, if any."""
    weights = chosen.get("weights")
    if name in ("one_class", "clustering") and weights in NEED_LABELS:
        return "needs (targets|classes)"
    if name in ("ridge", "svr", "emkl_regressor", "survival") and weights == "easymkl":
        return "needs classes"
    if name in ("survival", "clustering") and weights == "l1":
        return "LpNorm needs"
    if chosen.get("input") == "precomputed" and chosen.get("transforms"):
        return "transforms"
    if chosen.get("input") == "precomputed" and chosen.get("normalize") == "sphere":
        return "sphere"
    return None


def covering(name, options):
    """A few settings that between them hold every pair of values. A refused pair comes alone."""
    values = [[(key, k) for k in range(len(own))] for key, own in options.items()]
    left = {pair for both in combinations(values, 2) for pair in product(*both)}

    def settings(places):
        return {key: options[key][k] for key, k in places}

    while left:
        places = min(left)
        if refusal(name, settings(places)):
            left.remove(places)
            yield settings([own[0] for own in values]) | settings(places)
            continue
        for own in values:
            if not set(own) & set(places):
                allowed = [new for new in own if not refusal(name, settings([*places, new]))]
                gains = [sum(bool({(a, b), (b, a)} & left) for a in places) for b in allowed]
                places += (allowed[np.argmax(gains)],)
        left -= set(product(places, places))
        yield settings(places)


def inputs(known, new, views):
    """The training rows and the new rows, in each form."""
    gappy = known.copy()
    gappy[:4, views["b"]] = np.nan
    return {
        "dense": (known, new),
        "sparse": (sparse.csr_array(known), sparse.csr_array(new)),
        "missing": (gappy, new),
        "precomputed": (
            rbf_stack(known, views, gamma=0.03),
            rbf_stack(new, views, known, gamma=0.03),
        ),
    }


def options_of(name):
    model = make(name)
    known = {*model.get_params(), "input"}
    known.update(key for key in BY_ROW if has_fit_parameter(model, key))
    if name != "svm":
        known.discard("loss")
    options = {key: values for key, values in OPTIONS.items() if key in known}
    if "kernels" not in known:
        options["input"] = [form for form in options["input"] if form != "precomputed"]
    return options


def assert_learned(model, y, truth, new, far):
    """The model is much better than a guess on the new rows, whose labels are `truth`."""
    if isinstance(model, kw.MKLClustering):
        if model.n_clusters == 3 or model.n_clusters_ > 1:  # given a list, it may find none
            assert adjusted_rand_score(truth, model.predict(new)) > 0.4
    elif isinstance(model, kw.KernelFusion):
        nearest = model.transform(new).argmax(axis=1)
        assert np.mean(y[nearest] == truth) > 0.85
    elif isinstance(model, kw.MKLOneClass):
        is_usual = np.repeat([True, False], len(truth))
        assert roc_auc_score(is_usual, np.r_[scores(model, new), scores(model, far)]) > 0.9
    elif is_regressor(model):
        assert model.score(new, truth) > 0.4
    elif isinstance(model, kw.MVMEDClassifier | kw.SVM2KClassifier):
        assert model.score(new, truth) > 0.75  # each view must separate the classes alone
    else:
        assert model.score(new, truth) > 0.85


@each(lambda model: model.rank == "auto")
@pytest.mark.filterwarnings("ignore:.*clusters:UserWarning")
def test_every_pair_of_options(name, monkeypatch):
    X, labels, views = make_views(N_TRAIN + 90, 3, gaps=(4, 4))
    y = labels[:N_TRAIN]
    truth = labels[N_TRAIN:]
    by_form = inputs(X[:N_TRAIN], X[N_TRAIN:], views)
    far_by_form = inputs(X[:N_TRAIN], 3 * X[N_TRAIN:], views)
    for chosen in covering(name, options_of(name)):
        print(chosen)  # pytest shows these on a failure, and the last is at fault
        model = make(name, views, tol=1e-3, **chosen)
        if chosen["input"] == "precomputed":
            model.set_params(views=None, kernels="precomputed")
        known, new = by_form[chosen["input"]]
        by_row = {key: chosen[key] for key in BY_ROW if key in chosen}
        message = refusal(name, chosen)
        if message:
            with monkeypatch.context() as patch:
                patch.delattr(KernelSet, "operands")
                with pytest.raises(ValueError, match=message):
                    model.fit(known, y, **by_row)
            continue
        model.fit(known, y, **by_row)
        if chosen.get("warm_start"):
            model.fit(known, y, **by_row)
        assert getattr(model, "converged_", True)
        assert np.isfinite(scores(model, new)).all()
        _, far = far_by_form[chosen["input"]]
        assert_learned(model, y, truth, new, far)
