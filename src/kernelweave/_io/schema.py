"""What a model file stores: every record, its fields, and what each field may hold.

This table is the format, and the classes are free to hold more. Anyone can give a file a right
checksum, and compiled loops check no bounds, so every position and shape is stated here.

Sizes are letters, and a letter has one value within a record and the records inside it:
t tables, v views, s scores, n stored rows, w columns of a table, m base kernels, k kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.records import KINDS, NUMBER
from kernelweave._data.sample import Lookup, Sample
from kernelweave._fit.low_rank.descent import Descent
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.reservoir import Reservoir
from kernelweave._fit.low_rank.stream import Stream
from kernelweave._gram.tiling import Reference
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Kernel, Precomputed
from kernelweave._kernels.kernel_set import KernelSet, Member
from kernelweave._kernels.specification import as_kernel
from kernelweave._model.basis import Basis, CombinedKernel
from kernelweave._model.cluster_map import STABILITY_COLUMNS, ClusterMap, Landmarks, Placement
from kernelweave._model.drift import Range, Ranges
from kernelweave._model.expansion import Expansion, Planes, ViewMean
from kernelweave._model.model import FitRecord, Model
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.clusters import Clusters
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.survival import Survival
from kernelweave._transforms.encoders import (
    ENCODERS,
    Categories,
    Dates,
    Encoding,
    Terms,
    Texts,
    Values,
)
from kernelweave._transforms.pretrained import Pretrained
from kernelweave._transforms.scaling import (
    Clipped,
    Mixed,
    Profile,
    Quantile,
    Root,
    Scaling,
    Standard,
    Steps,
    TfIdf,
)
from kernelweave._transforms.stage import Transforms

Sizes: TypeAlias = dict[str, Any]
# A check takes one stored value and the sizes known so far.
Check: TypeAlias = Callable[[Any, Sizes], Any]


@dataclass
class Record:
    """A stored class. A file names it as the class is named, and has exactly these `fields`.

    `sizes` gives the sizes that the record sets, and `rules` what must hold between its fields.
    Older files lack the fields that were `added`, which then take their defaults.
    """

    kind: type
    fields: dict[str, Check]
    sizes: Check = lambda value, sizes: {}
    rules: dict[str, Check] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    by_name: ClassVar[dict[str, "Record"]] = {}

    def __post_init__(self) -> None:
        self.by_name[self.kind.__name__] = self

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        """False for a value of another kind. A faulty one of this kind raises ValueError."""
        if type(value) is not self.kind:
            return False
        sizes = sizes | self.sizes(value, sizes)
        for name, check in self.fields.items():
            if not check(getattr(value, name), sizes):
                raise ValueError(
                    f"the {name!r} of a {self.kind.__name__} has the wrong type, shape or values"
                )
        for name, rule in self.rules.items():
            if not rule(value, sizes):
                raise ValueError(f"the rest of the model disagrees with its {name}")
        return True


def _has_size(size: int, letter: str, sizes: Sizes) -> bool:
    """A letter's first use sets it, and "_" is any size."""
    return letter == "_" or sizes.setdefault(letter, size) == size


def array(kinds: str, shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    """An array of one of these dtype kinds, whose numbers are finite and within the bounds."""

    def check(value: Any, sizes: Sizes) -> bool:
        letters = shape.split()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
            return False
        if value.ndim != len(letters) or not all(map(_has_size, value.shape, letters, [sizes] * 9)):
            return False
        if value.dtype.kind not in "iuf" or not value.size:
            return True
        return bool(value.min() >= at_least and value.min() > above and value.max() < inf)

    return check


def reals(shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    return array("f", shape, at_least, above)


def positions(shape: str, bound: str) -> Check:
    def check(value: Any, sizes: Sizes) -> bool:
        is_integers = array("iu", shape)(value, sizes)
        if is_integers and not ((value >= 0) & (value < sizes[bound])).all():
            raise ValueError("it has positions that are out of range")
        return is_integers

    return check


def number(at_least: float = -inf, above: float = -inf, finite: bool = True) -> Check:
    return lambda value, _: (
        type(value) in (int, float)
        and (not finite or (isfinite(value) and value >= at_least and value > above))
    )


def whole(at_least: int, below: str = "") -> Check:
    return lambda value, sizes: type(value) is int and at_least <= value < sizes.get(below, 2**63)


def holds(*options: Any) -> Check:
    return lambda value, _: any(type(value) is type(one) and value == one for one in options)


def either(*checks: Check) -> Check:
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def optional(check: Check) -> Check:
    return either(holds(None), check)


def list_of(check: Check, length: str = "_") -> Check:
    return lambda value, sizes: (
        isinstance(value, list)
        and _has_size(len(value), length, sizes)
        and all(check(item, sizes) for item in value)
    )


FLAG = holds(False, True)
TEXT: Check = lambda value, _: isinstance(value, str)  # noqa: E731


def _is_table(table: Any, sizes: Sizes) -> bool:
    if sizes["precomputed"]:
        return LOOKUP(table, sizes)
    return (isinstance(table, np.ndarray) or sparse.issparse(table)) and table.dtype.kind in "biuf"


def _tables_fit(sample: Sample, sizes: Sizes) -> bool:
    return all(
        table is None or isinstance(table, Lookup) or table.shape == (len(sample), width)
        for table, width in zip(sample.tables, sizes["widths"], strict=True)
    )


def _is_formula(formula: Any, sizes: Sizes) -> bool:
    if not isinstance(formula, Kernel) or None in formula.get_params().values():
        return False
    as_kernel(formula)  # refuses parameters out of range
    return isinstance(formula, Precomputed) == sizes["precomputed"]


def _picks_columns(columns: Any, sizes: Sizes) -> bool:
    if isinstance(columns, slice):
        return len(range(sizes["w"])[columns]) > 0
    return positions("_", "w")(columns, sizes) and len(columns) > 0


def check_layout(layout: Any, n_tables: int) -> None:
    """This comes first, as the other sizes are taken from the layout."""
    if not either(LAYOUT, KERNEL_LAYOUT)(layout, {"t": n_tables}):
        raise ValueError("it has no layout")


def _model_sizes(model: Model, _: Sizes) -> Sizes:
    check_layout(layout := model.layout, n_tables := len(model.always_present))
    sizes = {"t": n_tables, "v": len(layout.names), "s": model.outcome.n_tasks}
    steps = zip(layout.table_widths(), model.transforms.steps, strict=True)
    widths = [width if step is None else step.width for width, step in steps]
    tables = {"widths": widths, "views": layout.table_views()}
    return sizes | tables | {"precomputed": isinstance(layout, KernelLayout)}


def _layout_sizes(layout: Layout, _: Sizes) -> Sizes:
    return {"w": getattr(layout, "n_kernels", layout.width), "width": layout.width}


def _has_centres(basis: Basis, _: Sizes) -> bool:
    return all(basis.centres.tables[k] is not None for k in basis.kernels.sources)


def _normals_fit(planes: Planes, sizes: Sizes) -> bool:
    channels = [planes.kernels.channels[member.channel] for member in planes.kernels.members]
    return list(map(len, planes.normals)) == [_channel_sizes(c, sizes)["w"] for c in channels]


def _channel_sizes(channel: Channel, sizes: Sizes) -> Sizes:
    width = sizes["widths"][channel.source]
    return {"w": width if channel.columns is None else len(channel.columns), "unscreened": width}


def _has_tables(layout: Layout, sizes: Sizes) -> bool:
    counts = [len(range(sizes["w"])[c]) if isinstance(c, slice) else len(c) for c in layout.columns]
    return (sum(counts) if isinstance(layout, KernelLayout) else len(counts)) == sizes["t"]


_LAYOUT_FIELDS = {
    "names": list_of(TEXT, "v"),
    "columns": list_of(_picks_columns, "v"),
    "width": whole(1),
    "column_names": optional(list_of(TEXT, "width")),
    "textual": FLAG,
    "kinds": optional(list_of(holds(None, *KINDS), "width")),
    "date_order": holds(None, "day-first", "month-first"),
}
_LAYOUT_RULES: dict[str, Check] = {
    "views": lambda layout, _: 0 < len(layout.names) == len(set(layout.names)),
    "tables": _has_tables,
}
_LAYOUT = _layout_sizes, _LAYOUT_RULES, ("kinds", "date_order")
LAYOUT = Record(Layout, _LAYOUT_FIELDS, *_LAYOUT)
_KERNEL_FIELDS = {"n_kernels": whole(1), "absent": optional(array("b", "w width"))}
KERNEL_LAYOUT = Record(KernelLayout, _LAYOUT_FIELDS | _KERNEL_FIELDS, *_LAYOUT)
LOOKUP = Record(Lookup, {"rows": positions("n", "w")}, lambda _, sizes: {"w": sizes["widths"][0]})
SAMPLE = Record(
    Sample,
    {"tables": list_of(optional(_is_table), "t"), "present": array("b", "t n")},
    rules={"training rows": _tables_fit},
)
SCALING = either(
    Record(Scaling, {}),
    Record(Standard, {"factors": reals("w")}),
    Record(Mixed, {"factors": reals("w")}),
    Record(Clipped, {"factors": reals("w"), "lower": reals("w"), "upper": reals("w")}),
    Record(Root, {}),
    Record(TfIdf, {"rarity": reals("w")}),
    Record(Profile, {"means": reals("w"), "factors": reals("w")}),
    Record(Quantile, {"knots": reals("w q"), "levels": reals("w q")}),
    Record(Steps, {"knots": reals("w q"), "levels": reals("w q")}),
)
CHANNEL = Record(
    Channel,
    {
        "view": whole(0, "v"),
        "view_name": TEXT,
        "source": whole(0, "t"),
        "scaling": SCALING,
        "column_means": lambda means, sizes: (
            means is None if sizes["precomputed"] else reals("w")(means, sizes)
        ),
        "shift": optional(reals("w")),
        "is_sparse": FLAG,
        "non_negative": FLAG,
        "density": number(0),
        "unseen": optional(array("b", "w")),
        "columns": optional(positions("w", "unscreened")),
    },
    _channel_sizes,
    {"columns": lambda channel, sizes: channel.columns is None or not sizes["precomputed"]},
    added=("columns",),
)
MEMBER = Record(
    Member, {"name": TEXT, "channel": whole(0, "c"), "formula": _is_formula, "automatic": FLAG}
)
KERNEL_SET = Record(
    KernelSet,
    {
        "channels": list_of(CHANNEL, "c"),
        "members": list_of(MEMBER, "m"),
        "products": list_of(list_of(whole(0, "m"))),
        "normalize": holds(None, "trace", "sphere"),
        "centred": FLAG,
        "grand_means": reals("m"),
        "factors": reals("m"),
    },
    rules={"products": lambda kernels, _: all(kernels.products) and bool(kernels.members)},
)
REFERENCE = Record(
    Reference,
    {"sample": SAMPLE, "weights": array("iuf", "n", above=0)},
    lambda reference, _: {"n": len(reference.sample)},
)
BASIS = Record(
    Basis,
    {
        "kernels": KERNEL_SET,
        "centres": SAMPLE,
        "means": optional(reals("m n")),
        "reference": optional(REFERENCE),
    },
    lambda basis, _: {"m": len(basis.kernels.members), "n": len(basis.centres)},
    {"views": _has_centres},
)
PLANES = Record(
    Planes,
    {"kernels": KERNEL_SET, "normals": list_of(reals("_ s"), "m"), "absent": reals("m s")},
    lambda planes, _: {"m": len(planes.kernels)},
    {"planes": _normals_fit},
)


def _basis_sizes(holder: Any, sizes: Sizes) -> Sizes:
    basis = holder.basis
    return {"n": len(basis.centres), "k": len(basis.kernels)} if basis else {"n": 0, "k": 0}


EXPANSION = Record(
    Expansion,
    {
        "basis": optional(BASIS),
        "weights": reals("_ k", at_least=0),
        "coef": reals("n s"),
        "planes": optional(PLANES),
        "intercept": reals("s"),
        "single": FLAG,
    },
    _basis_sizes,
    {"kernel weights": lambda expansion, sizes: len(expansion.weights) in (1, sizes["s"])},
)
ROW_BASIS = Record(
    RowBasis,
    {
        "channels": list_of(CHANNEL, "t"),
        "centres": SAMPLE,
        "widths": reals("t n", above=0),
        "means": reals("t n"),
        "shares": optional(reals("t", at_least=0)),
    },
    rules={
        "channels": lambda basis, sizes: [c.source for c in basis.channels] == [*range(sizes["t"])],
        "centres": lambda basis, _: all(table is not None for table in basis.centres.tables),
    },
    added=("shares",),
)
LANDMARKS = Record(
    Landmarks,
    {
        "channels": list_of(CHANNEL, "c"),
        "gammas": reals("c", above=0),
        "weights": reals("t", at_least=0),
        "sample": SAMPLE,
    },
    rules={
        "channels": lambda one, sizes: {c.source for c in one.channels} == {*range(sizes["t"])},
        "landmarks": lambda one, _: len(one) and all(t is not None for t in one.sample.tables),
        "features": lambda _, sizes: not sizes["precomputed"],
    },
)
CLUSTER_MAP = Record(
    ClusterMap,
    {
        "placement": Record(
            Placement,
            {"landmarks": LANDMARKS, "scales": reals("n", above=0), "coordinates": reals("n d")},
            lambda placement, _: {"n": len(placement.landmarks)},
        ),
        "centres": reals("s d"),
        "embedding": reals("_ d"),
        "agreement": reals("t"),
        "tried": array("i", "r", at_least=2),
        "stability": reals("r figures"),
    },
    lambda found, _: {"d": found.centres.shape[-1], "figures": len(STABILITY_COLUMNS)},
)
PREDICTOR = either(
    EXPANSION,
    CLUSTER_MAP,
    Record(
        ViewMean,
        {"expansion": EXPANSION, "table_views": positions("t", "v")},
        lambda _, sizes: {"s": sizes["s"] * sizes["v"]},
        {"views": lambda mean, sizes: np.array_equal(mean.table_views, sizes["views"])},
    ),
    Record(
        RowExpansion,
        {"basis": ROW_BASIS, "coef": reals("n s"), "intercept": reals("s")},
        lambda expansion, _: {"n": len(expansion.coef)},
    ),
    Record(
        CombinedKernel,
        {
            "basis": BASIS,
            "mix": reals("k", at_least=0),
            "onto": optional(reals("n _")),
            "shift": number(0),
        },
        _basis_sizes,
        added=("shift",),
    ),
)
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
_CHOSEN = {"c", "C", "alpha", "delta", "rho"}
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
    },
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
    lambda features, sizes: _basis_sizes(features, sizes) | {"one": 1},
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
TERMS = Record(
    Terms,
    {"unit": holds("words", "characters"), "terms": list_of(TEXT, "q"), "rarity": reals("q")},
    rules={"terms": lambda part, _: 0 < len(part.terms) == len(set(part.terms))},
)
PRETRAINED = Record(Pretrained, {"name": TEXT, "revision": optional(TEXT), "width": whole(1)})
ENCODER = either(
    Record(Values, {"width": whole(1)}),
    Record(Dates, {"periods": reals("_", above=0)}),
    Record(
        Categories,
        {"levels": list_of(TEXT)},
        rules={"levels": lambda part, _: 0 < len(part.levels) == len(set(part.levels))},
    ),
    Record(Texts, {"terms": list_of(TERMS), "pretrained": optional(PRETRAINED)}),
)
ENCODING = Record(
    Encoding,
    {"encoders": list_of(ENCODER), "means": optional(reals("w")), "factors": optional(reals("w"))},
    lambda encoding, _: {"w": encoding.width},
)


def _encoders_fit(model: Model, sizes: Sizes) -> bool:
    def fits(kinds: list[str] | None, step: Encoding | None) -> bool:
        if kinds is None or step is None:
            return kinds is step
        pairs = zip(kinds, step.encoders, strict=True)
        return all(type(e) is ENCODERS[k] and (k != NUMBER or e.width == 1) for k, e in pairs)

    return all(map(fits, map(model.layout.view_kinds, sizes["views"]), model.transforms.steps))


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
    },
    _model_sizes,
    {
        "encoders": _encoders_fit,
        "ranges": _ranges_fit,
        "clusters": lambda model, _: (
            isinstance(model.outcome, Clusters) == isinstance(model.predictor, ClusterMap)
        ),
    },
    added=("ranges",),
)
RECORDS = Record.by_name
