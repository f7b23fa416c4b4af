"""The stored records of what is predicted."""

import numpy as np

from kernelweave._io.schema.checks import (
    FLAG,
    Record,
    array,
    either,
    holds,
    list_of,
    number,
    optional,
    reals,
    whole,
)
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.clusters import Clusters
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.survival import Survival

OUTCOME = either(
    Record(Outcome, {}),
    Record(Clusters, {"n_clusters": whole(1)}),
    Record(
        Survival,
        {"times": reals("q", at_least=0), "log_hazards": reals("q")},
        rules={"baseline": lambda curve, _: (np.diff([curve.times, curve.log_hazards]) >= 0).all()},
    ),
    Record(
        Numbers,
        {"n_targets": whole(1), "flat": FLAG, "errors": optional(reals("_ s", at_least=0))},
        rules={"errors": lambda numbers, _: numbers.errors is None or len(numbers.errors) > 0},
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
        rules={
            "classes": lambda classes, _: len(set(classes.labels)) == len(classes.labels) > 1,
            "margins": lambda classes, _: (
                classes.margins is None
                or (
                    len(classes.margins) == len(classes.labels) == 2
                    and all(map(len, classes.margins))
                )
            ),
        },
        added=("margins",),
    ),
)
