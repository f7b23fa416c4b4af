"""The stored record of a whole model, with those of its fit, its stream and its ranges."""

from kernelweave._data.converters.base import NUMBER
from kernelweave._data.precomputed import KernelLayout
from kernelweave._io.schema.checks import (
    FLAG,
    TEXT,
    Record,
    Sizes,
    array,
    either,
    list_of,
    number,
    optional,
    reals,
    whole,
)
from kernelweave._io.schema.outcomes import OUTCOME, outcome_suits_predictor
from kernelweave._io.schema.predictors import BASIS, PREDICTOR, SAMPLE, basis_sizes
from kernelweave._io.schema.tables import ENCODING, check_layout, encoders_fit
from kernelweave._io.schema.uncertainty import PROCESS, REACH, reach_fits
from kernelweave._model.drift import Range, Ranges
from kernelweave._model.features import Features
from kernelweave._model.model import FitRecord, Model
from kernelweave._model.stream import Descent, Reservoir, Stream
from kernelweave._transforms.stage import Transforms


def _model_sizes(model: Model, _: Sizes) -> Sizes:
    layout = model.layout
    n_tables = len(model.always_present)
    check_layout(layout, n_tables)
    steps = zip(layout.table_widths(), model.transforms.steps, strict=True)
    return {
        "t": n_tables,
        "v": len(layout.names),
        "s": model.outcome.n_tasks,
        "widths": [width if step is None else step.width for width, step in steps],
        "views": layout.table_views(),
        "of_ids": [layout.names[view] in layout.cells for view in layout.table_views()],
        "precomputed": isinstance(layout, KernelLayout),
    }


_CHOSEN = {"c", "C", "margin_prior", "alpha", "delta", "rho"}
FIT_RECORD = Record(
    FitRecord,
    {
        "kernel_names": list_of(TEXT, "k"),
        "kernel_weights": either(reals("k", at_least=0), reals("_ k", at_least=0)),
        "view_weights": list_of(number(0), "v"),
        "n_rows": whole(1),
        "mass": number(0),
        "rank": optional(whole(0)),
        "chosen": lambda chosen, _: isinstance(chosen, dict) and set(chosen) <= _CHOSEN,
        "support": array("iu", "n"),
        "dual_coef": reals("_ n"),
        "objective": number(finite=False),
        "gap": number(finite=False),
        "steps": optional(whole(0)),
        "converged": FLAG,
        "n_fitted": optional(whole(1)),
    },
    added=("n_fitted",),
)
RESERVOIR = Record(
    Reservoir,
    {
        "sample": SAMPLE,
        "values": either(array("iu", "n", at_least=0), reals("n s")),
        "rows": array("iu", "n"),
        "priorities": reals("n"),
        "total_weights": reals("n", above=0),
        "pass_weights": reals("n", above=0),
        "threshold": number(above=0),
    },
    lambda reservoir, _: {"n": len(reservoir.sample)},
)
FEATURES = Record(
    Features,
    {
        "basis": BASIS,
        "mixes": reals("one k", at_least=0),
        "whiteners": list_of(reals("n d"), "one"),
        "single": FLAG,
    },
    lambda features, sizes: basis_sizes(features, sizes) | {"one": 1},
)
DESCENT = Record(
    Descent,
    {
        "features": FEATURES,
        "means": reals("d"),
        "variances": reals("d+1", above=0),
        "points": reals("d+1 s"),
        "averages": reals("d+1 s"),
        "curvatures": reals("s", at_least=0),
        "mass": number(above=0),
    },
    lambda descent, _: {"d": len(descent.means), "d+1": len(descent.means) + 1},
)
STREAM = Record(
    Stream,
    {
        "reservoir": RESERVOIR,
        "descent": DESCENT,
        "landmarks": array("iu", "_"),
        "strength": number(above=0),
        "recent": reals("_ _"),
        "tuned_at": whole(0),
        "prior_mass": number(0),
        "seed": whole(0),
    },
    rules={"scores": lambda stream, sizes: stream.recent.shape[1] - sizes["s"] in (1, sizes["s"])},
)


def _ranges_fit(model: Model, _: Sizes) -> bool:
    layout = model.layout
    for view, known in enumerate(model.ranges.by_table if model.ranges else ()):
        if known is not None:
            kinds = layout.view_kinds(view) or [NUMBER] * layout.table_widths()[view]
            if len(known.lower) not in (1, kinds.count(NUMBER)):
                return False
    return True


RANGE = Record(
    Range,
    {
        "lower": reals("q"),
        "upper": reals("q"),
        "gaps": number(0),
        "most_gaps": number(0),
        "n_rows": whole(1),
    },
)
MODEL = Record(
    Model,
    {
        "layout": lambda layout, _: True,  # checked by _model_sizes
        "transforms": Record(Transforms, {"steps": list_of(optional(ENCODING), "t")}),
        "outcome": OUTCOME,
        "predictor": PREDICTOR,
        "always_present": array("b", "t"),
        "record": FIT_RECORD,
        "stream": optional(STREAM),
        "ranges": optional(Record(Ranges, {"by_table": list_of(optional(RANGE), "t")})),
        "reach": optional(REACH),
        "process": optional(PROCESS),
    },
    _model_sizes,
    {
        "encoders": encoders_fit,
        "ranges": _ranges_fit,
        "reach": reach_fits,
        "clusters": outcome_suits_predictor,
    },
    added=("ranges", "reach", "process"),
)
