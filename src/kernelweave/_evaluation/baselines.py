"""The rows of a comparison: the user's methods, and those made from them to be beaten."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from kernelweave._arrays import Index
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.fewer_views import fixed_weights, on_views
from kernelweave._estimators.mkl import MKLClassifier
from kernelweave._estimators.svm2k import SVM2KClassifier
from kernelweave._outcomes.kinds import outcome_for, reporter_for
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.reporters.reporter import Scorer

AVERAGE = "plain average"
SIGNATURE = "signature"

# The settings that any model made from the user's takes over.
_GENERAL = ("max_memory", "n_jobs", "device", "random_state", "class_weight")
# Those that a model on the same views takes over as well.
_ON_SAME_VIEWS = (
    "views",
    "transforms",
    "kernels",
    "scale",
    "normalize",
    "rank",
    "calibrate",
    "multiclass",
    "c",
    "margin_prior",
    "C",
    "tol",
    "max_iter",
    "allow_absent_columns",
)


@dataclass
class Entry:
    """A row of the comparison. `views` are the positions of the only views that it uses, if so."""

    name: str
    estimator: BaseEstimator
    views: list[int] | None = None


def method_name(estimator: BaseEstimator) -> str:
    """What a table calls the estimator."""
    name = type(last_step(estimator)).__name__
    name = name.removesuffix("Classifier").removesuffix("Regressor")
    return name.replace("SVM2K", "SVM-2K")


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    """The estimator that predicts, within any pipelines."""
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return estimator


def given_entries(estimators: Any, y: Any) -> tuple[list[Entry], Outcome]:
    """Quiet clones of the user's estimators, and the one outcome that they all predict."""
    if not isinstance(estimators, Mapping):
        estimators = {method_name(estimators): estimators}
    outcomes = [_scored_outcome(estimator, y) for estimator in estimators.values()]
    if len({type(outcome) for outcome in outcomes}) != 1 or outcomes[0] is None:
        raise ValueError(
            "evaluate takes a classifier, a regressor or a survival model, or a dict of name to "
            "estimator, all of one kind."
        )
    entries = [Entry(name, clone(estimator)) for name, estimator in estimators.items()]
    for entry in entries:
        if isinstance(entry.estimator, Estimator):
            entry.estimator.set_params(verbose=0)
    return entries, outcomes[0]


def _scored_outcome(estimator: Any, y: Any) -> Outcome | None:
    """What the user's object predicts, if it is an estimator that can be scored."""
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        return None
    outcome = outcome_for(last_step(estimator), y)
    return outcome if isinstance(reporter_for(outcome), Scorer) else None


def plain_average(estimator: Estimator, scorer: Scorer) -> Entry:
    """The estimator with every kernel at the same weight, or the nearest one that can do that."""
    if isinstance(estimator, SVM2KClassifier):
        mixer = _svm_like(estimator)
    elif {"kernels", "weights"} <= estimator.get_params(deep=False).keys():
        mixer = clone(estimator)
    else:
        mixer = _with_settings(_default(scorer), estimator, _GENERAL + _ON_SAME_VIEWS)
    return Entry(AVERAGE, mixer.set_params(weights="uniform"))


def single_views(estimator: Estimator, views: Mapping[str, Index]) -> dict[str, Entry]:
    """The estimator on each view alone, where it tunes itself anew."""
    if isinstance(estimator, SVM2KClassifier):  # which needs exactly two views
        estimator = _svm_like(estimator)
    return {view: alone(estimator, views, [view]) for view in views}


def alone(estimator: Estimator, views: Mapping[str, Index], kept: list[str]) -> Entry:
    """The estimator on these views and no others."""
    positions = [position for position, view in enumerate(views) if view in kept]
    return Entry(alone_name(kept), on_views(estimator, views, kept), views=positions)


def alone_name(views: list[str]) -> str:
    return f"{' + '.join(views)} alone"


def without_each(
    estimator: Estimator, views: Mapping[str, Index], dropped: Collection[str]
) -> dict[str, Entry]:
    """The estimator without each of the `dropped` views, if its weights allow that."""
    if fixed_weights(estimator, views) == {}:
        return {}
    entries = {}
    for view in dropped:
        others = [position for position, name in enumerate(views) if name != view]
        fewer = on_views(estimator, views, views.keys() - {view})
        entries[view] = Entry(f"without {view}", fewer, views=others)
    return entries


def plain(estimator: BaseEstimator, scorer: Scorer) -> Estimator:
    """The outcome's default estimator, with those of our settings that do not go by view."""
    if isinstance(estimator, Estimator):
        return _with_settings(_default(scorer), estimator, _GENERAL)
    return _default(scorer)


def _default(scorer: Scorer) -> Estimator:
    return resolve_name(scorer.default_estimator)()


def _svm_like(estimator: SVM2KClassifier) -> Estimator:
    return _with_settings(MKLClassifier(), estimator, _GENERAL + _ON_SAME_VIEWS)


def _with_settings(model: Estimator, source: Estimator, names: Collection[str]) -> Estimator:
    """The model with the source's values for those of these settings that both have."""
    given = source.get_params(deep=False)
    known = model.get_params(deep=False)
    shared = {name: given[name] for name in names if name in given and name in known}
    if isinstance(shared.get("C"), Mapping):  # only SVM-2K takes a C for each view
        del shared["C"]
    return clone(model.set_params(**shared))
