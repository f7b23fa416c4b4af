"""Every pair of options works together, or is refused before any kernel is computed."""

from itertools import combinations, product

import numpy as np
import pytest
from estimators import each, make, scores
from reference import rbf_stack
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.validation import has_fit_parameter
from synthetic import make_views

from kernelweave._kernels.kernel_set import KernelSet
from kernelweave.weights import Grid

NEED_LABELS = ("alignment", "easymkl", Grid(0.5), "nonlinear")
OPTIONS = {
    "weights": ["uniform", "auto", "l1", "consensus", *NEED_LABELS],
    "input": ["dense", "sparse", "missing", "precomputed"],
    "loss": ["hinge", "squared_hinge", "squared_error"],
    "normalize": ["trace", "sphere", None],
    "kernels": ["rbf", ["linear", "laplacian"]],
    "transforms": [None, MaxAbsScaler()],
    "n_clusters": [3, [2, 3]],
    "rank": [None, 8],
    "scale": ["auto", None],
    "c": [4, [2, 8]],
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
    "sample_weight": [None, np.arange(24) % 4],
    "groups": [None, np.arange(24) // 2],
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


@each(lambda model: model.rank == "auto")
@pytest.mark.filterwarnings("ignore:.*clusters:UserWarning")
def test_every_pair_of_options(name, monkeypatch):
    X, y, views = make_views(24, 3, gaps=(3, 3))
    gappy = X.copy()
    gappy[:4, views["b"]] = np.nan
    inputs = {"dense": X, "sparse": sparse.csr_array(X), "missing": gappy}
    inputs["precomputed"] = rbf_stack(X, views)
    by_row_names = [
        key for key in ("sample_weight", "groups") if has_fit_parameter(make(name), key)
    ]
    known = {*make(name).get_params(), "input", *by_row_names}
    known -= {"loss"} if name != "svm" else set()
    options = {key: values for key, values in OPTIONS.items() if key in known}
    if "kernels" not in known:
        options["input"] = options["input"][:-1]

    for chosen in covering(name, options):
        model, given = make(name, views, tol=1e-3, **chosen), inputs[chosen["input"]]
        if chosen["input"] == "precomputed":
            model.set_params(views=None, kernels="precomputed")
        by_row = {key: chosen[key] for key in by_row_names}
        if message := refusal(name, chosen):
            with monkeypatch.context() as patch:
                patch.delattr(KernelSet, "operands")
                with pytest.raises(ValueError, match=message):
                    model.fit(given, y, **by_row)
            continue
        for _ in range(1 + chosen.get("warm_start", 0)):
            model.fit(given, y, **by_row)
        assert getattr(model, "converged_", True), chosen
        assert np.isfinite(scores(model, given[4:])).all(), chosen
        # A constant guess has an accuracy of 0.4 here, a C of 0.5 and an R² of 0.
        least = 0.7 if is_classifier(model) or name == "survival" else 0.3
        assert not hasattr(model, "score") or model.score(given[4:], y[4:]) > least, chosen
