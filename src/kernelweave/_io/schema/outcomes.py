"""The stored records of what is predicted."""

import numpy as np

from kernelweave._io.schema.checks import (
    FLAG,
    Record,
    Sizes,
    array,
    either,
    holds,
    list_of,
    number,
    optional,
    reals,
    whole,
)
from kernelweave._model.cluster_map import ClusterMap
from kernelweave._model.model import Model
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.clusters import Clusters
from kernelweave._outcomes.error_scale import ErrorScale
from kernelweave._outcomes.label_sets import LabelSets
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.survival import Survival


def _baseline_rises(survival: Survival, sizes: Sizes) -> bool:
    times_rise = (np.diff(survival.times) >= 0).all()
    hazards_rise = (np.diff(survival.log_hazards) >= 0).all()
    return bool(times_rise and hazards_rise)


def _errors_are_not_empty(numbers: Numbers, sizes: Sizes) -> bool:
    return numbers.errors is None or len(numbers.errors) > 0


def _has_distinct_classes(classes: Classes | LabelSets, sizes: Sizes) -> bool:
    count = len(classes.labels)
    return count > 1 and len(set(classes.labels)) == count


def _margins_are_of_two_classes(classes: Classes, sizes: Sizes) -> bool:
    if classes.margins is None:
        return True
    are_two = len(classes.margins) == 2 and len(classes.labels) == 2
    return are_two and all(len(margins) > 0 for margins in classes.margins)


def outcome_suits_predictor(model: Model, sizes: Sizes) -> bool:
    """Whether the model has both clusters and the map that places rows in them, or neither."""
    return isinstance(model.outcome, Clusters) == isinstance(model.predictor, ClusterMap)


def _knots_rise(scale: ErrorScale, sizes: Sizes) -> bool:
    return len(scale.knots) > 1 and bool((np.diff(scale.knots, axis=0) >= 0).all())


ERROR_SCALE = Record(
    ErrorScale,
    {
        "knots": reals("q s"),
        "sizes": reals("q s", at_least=0),
        "deviations": reals("s", at_least=0),
    },
    rules={"knots": _knots_rise},
)
OUTCOME = either(
    Record(Outcome, {}),
    Record(Clusters, {"n_clusters": whole(1)}),
    Record(
        Survival,
        {"times": reals("q", at_least=0), "log_hazards": reals("q")},
        rules={"baseline": _baseline_rises},
    ),
    Record(
        Numbers,
        {
            "n_targets": whole(1),
            "flat": FLAG,
            "errors": optional(reals("_ s", at_least=0)),
            "scale": optional(ERROR_SCALE),
            "never_negative": optional(array("b", "s")),
        },
        rules={"errors": _errors_are_not_empty},
        added=("scale", "never_negative"),
    ),
    Record(
        LabelSets,
        {
            "labels": array("biufSUmMO", "s"),
            "marks": array("biuf", "_"),
            "sharpness": optional(reals("s", above=0)),
            "offsets": optional(reals("s")),
        },
        rules={
            "classes": _has_distinct_classes,
            "marks": lambda sets, _: sets.marks.tolist() == [0, 1],
        },
    ),
    Record(
        Classes,
        {
            "labels": array("biufSUmMO", "_"),
            "multiclass": holds("auto", "ovr", "ovo"),
            "sharpness": optional(number(above=0)),
            "offsets": optional(reals("s")),
            "margins": optional(list_of(reals("_"))),
        },
        rules={"classes": _has_distinct_classes, "margins": _margins_are_of_two_classes},
        added=("margins",),
    ),
)
