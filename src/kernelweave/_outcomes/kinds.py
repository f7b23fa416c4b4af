"""The table of the kinds of outcome. It is the one place that asks which kind something is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_clusterer, is_regressor

from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.clusters import Clusters
from kernelweave._outcomes.label_sets import LabelSets
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome, has_columns
from kernelweave._outcomes.reporters.classes import ClassScorer
from kernelweave._outcomes.reporters.clusters import ClusterReporter
from kernelweave._outcomes.reporters.label_sets import LabelSetScorer
from kernelweave._outcomes.reporters.numbers import NumberScorer
from kernelweave._outcomes.reporters.reporter import Reporter, Scorer
from kernelweave._outcomes.reporters.survival import SurvivalScorer
from kernelweave._outcomes.survival import Survival


@dataclass(frozen=True)
class Kind:
    """An outcome's part in learning, its part in reports, and which estimators predict it.

    If those predict another kind too, `is_asked_by` tells this one by the form of y.
    """

    outcome: type[Outcome]
    reporter: type[Reporter]
    is_predicted_by: Callable[[BaseEstimator], bool]
    is_asked_by: Callable[[Any], bool] = lambda y: True


def _has_survival_curves(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "predict_survival_function")


# The first row that fits counts, so a special case stands above the general one.
KINDS = [
    Kind(Survival, SurvivalScorer, _has_survival_curves),
    Kind(LabelSets, LabelSetScorer, is_classifier, has_columns),
    Kind(Classes, ClassScorer, is_classifier),
    Kind(Clusters, ClusterReporter, is_clusterer),
    Kind(Numbers, NumberScorer, is_regressor),
    Kind(Outcome, Reporter, lambda estimator: True),
]


def outcome_for(estimator: BaseEstimator, y: Any = None) -> Outcome:
    """What an estimator would predict from such a y. It need not be one of ours."""
    kind = next(kind for kind in KINDS if kind.is_predicted_by(estimator) and kind.is_asked_by(y))
    return kind.outcome().like(y)


def can_predict(estimator: BaseEstimator, outcome: Outcome) -> bool:
    """Whether some y would give the estimator this kind of outcome."""
    kinds = [kind.outcome for kind in KINDS if kind.is_predicted_by(estimator)]
    return type(outcome) in kinds[: kinds.index(type(outcome_for(estimator))) + 1]


def reporter_for(outcome: Outcome) -> Reporter:
    """The outcome's part in reports."""
    kind = next(kind for kind in KINDS if isinstance(outcome, kind.outcome))
    return kind.reporter(outcome)


def scorer_for(outcome: Outcome) -> Scorer:
    """The reporter of an outcome that has labels to be scored against."""
    reporter = reporter_for(outcome)
    if not isinstance(reporter, Scorer):
        raise ValueError("This needs labels: classes, numeric targets or survival times.")
    return reporter
