"""The stored records of what scores a row: kernels, their rows and their coefficients."""

from typing import Protocol

import numpy as np

from kernelweave._arrays import is_sparse
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._gram.tiling import Reference
from kernelweave._io.schema.cells import FITTED_SIMILARITY, ID_RECORDS, is_one_id
from kernelweave._io.schema.checks import (
    FLAG,
    TEXT,
    Record,
    Sizes,
    array,
    either,
    holds,
    list_of,
    number,
    optional,
    positions,
    reals,
    whole,
)
from kernelweave._kernels.base_kernels import BaseKernel
from kernelweave._kernels.cells import CellRepresentation
from kernelweave._kernels.formulas import Exponential, Precomputed
from kernelweave._kernels.kernel import Kernel, leaves_of
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.similarity import FittedSimilarity, Similarity
from kernelweave._kernels.specification import as_kernel
from kernelweave._model.adjustment import Adjustment, Covariates, Regression
from kernelweave._model.basis import Basis, CombinedKernel
from kernelweave._model.cluster_map import STABILITY_COLUMNS, ClusterMap, Placement
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.landmarks import Landmarks
from kernelweave._model.planes import Planes
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._transforms.scaling import (
    Clipped,
    FourthRoot,
    Mixed,
    Profile,
    Quantile,
    Relevant,
    Root,
    Scaling,
    Standard,
    Steps,
    Tamed,
    TfIdf,
)


def _is_table(table: object, sizes: Sizes) -> bool:
    if sizes["precomputed"]:
        return LOOKUP(table, sizes)
    if ID_RECORDS(table, sizes):
        return True
    return (isinstance(table, np.ndarray) or is_sparse(table)) and table.dtype.kind in "biuf"


def _tables_fit(sample: Sample, sizes: Sizes) -> bool:
    return all(
        table is None
        or isinstance(table, Lookup)
        or (table.shape == (len(sample), width) and isinstance(table, Records) == holds_ids)
        for table, width, holds_ids in zip(
            sample.tables, sizes["widths"], sizes["of_ids"], strict=True
        )
    )


def _is_formula(formula: object, sizes: Sizes) -> bool:
    if not isinstance(formula, Kernel):
        return False
    as_kernel(formula)  # refuses parameters out of range
    return all(
        FITTED_SIMILARITY(leaf, sizes) or _is_set(leaf, sizes) for leaf in leaves_of(formula)
    )


def _is_set(kernel: Kernel, sizes: Sizes) -> bool:
    if isinstance(kernel, Similarity) or None in kernel.get_params().values():
        return False
    return isinstance(kernel, Precomputed) == sizes["precomputed"]


def _only_similarities_take_ids(kernels: KernelSet, sizes: Sizes) -> bool:
    return all(
        isinstance(leaf, FittedSimilarity) == sizes["of_ids"][source]
        for base, source in zip(kernels.base_kernels, kernels.sources, strict=True)
        for leaf in leaves_of(base.formula)
    )


def _has_centres(basis: Basis, _: Sizes) -> bool:
    return all(basis.centres.tables[k] is not None for k in basis.kernels.sources)


def _normals_fit(planes: Planes, sizes: Sizes) -> bool:
    kernels = planes.kernels
    widths = [
        _representation_sizes(kernels.representation_of(k), sizes)["w"]
        for k in range(len(kernels.base_kernels))
    ]
    return [len(normal) for normal in planes.normals] == widths


def _are_column_means(means: object, sizes: Sizes) -> bool:
    if sizes["precomputed"]:
        return means is None
    return reals("w")(means, sizes)


def _sources(holder: RowBasis | Landmarks) -> list[int]:
    return [representation.source for representation in holder.representations]


def _has_every_table(sample: Sample) -> bool:
    return all(table is not None for table in sample.tables)


def _spreads_fit(landmarks: Landmarks, _: Sizes) -> bool:
    widths = [representation.width for representation in landmarks.representations]
    return landmarks.spreads is None or list(map(len, landmarks.spreads)) == widths


def _covariate_sizes(covariates: Covariates, sizes: Sizes) -> Sizes:
    n_columns = sum(width for view, width in enumerate(sizes["widths"]) if view in covariates.views)
    return {"columns": n_columns, "regressors": n_columns + len(covariates.coded)}


def _tamings_fit(found: ClusterMap, _: Sizes) -> bool:
    if found.tamings is None:
        return True
    tables = found.placement.landmarks.sample.tables
    return all(
        taming is None or getattr(table, "shape", ())[1:] == taming.centres.shape
        for taming, table in zip(found.tamings, tables, strict=True)
    )


def _regressions_fit(adjustment: Adjustment, sizes: Sizes) -> bool:
    """Whether each view is in the reference, or has a regression of its own width."""
    widths = sizes["widths"]
    pairs = list(zip(adjustment.regressions, widths, strict=True))
    reference = [view for view, (regression, _) in enumerate(pairs) if regression is None]
    return (
        adjustment.widths.tolist() == widths
        and adjustment.covariates.views.tolist() == reference != []
        and all(one is None or one.coef.shape[1] == width for one, width in pairs)
    )


def _is_of_its_view(representation: Representation, sizes: Sizes) -> bool:
    return bool(sizes["views"][representation.source] == representation.view)


def _representation_sizes(representation: Representation, sizes: Sizes) -> Sizes:
    width = sizes["widths"][representation.source]
    kept = width if representation.columns is None else len(representation.columns)
    return {"w": kept, "unscreened": width}


LOOKUP = Record(
    Lookup, {"rows": positions("n", "w")}, sizes=lambda _, sizes: {"w": sizes["widths"][0]}
)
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
    Record(FourthRoot, {"factors": reals("w")}),
    Record(TfIdf, {"rarity": reals("w")}),
    Record(Profile, {"means": reals("w"), "factors": reals("w")}),
    Record(Quantile, {"knots": reals("w q"), "levels": reals("w q")}),
    Record(Relevant, {"knots": reals("w q"), "levels": reals("w q")}),
    Record(Steps, {"knots": reals("w q"), "levels": reals("w q")}),
)
REPRESENTATION = Record(
    Representation,
    {
        "view": whole(0, "v"),
        "view_name": TEXT,
        "source": whole(0, "t"),
        "scaling": SCALING,
        "column_means": _are_column_means,
        "shift": optional(reals("w")),
        "is_sparse": FLAG,
        "non_negative": FLAG,
        "density": number(0),
        "unseen": optional(array("b", "w")),
        "columns": optional(positions("w", "unscreened")),
        "family": optional(TEXT),
    },
    sizes=_representation_sizes,
    rules={
        "view": _is_of_its_view,
        "columns": lambda representation, sizes: (
            representation.columns is None or not sizes["precomputed"]
        ),
    },
    added=("columns", "family"),
    stored_as={"Representation": "Channel"},
)
ID_REPRESENTATION = Record(
    CellRepresentation,
    {
        "view": whole(0, "v"),
        "view_name": TEXT,
        "source": whole(0, "t"),
        "scaling": SCALING,
        "filler": is_one_id,
    },
    rules={
        "view": _is_of_its_view,
        "sample IDs": lambda representation, sizes: sizes["of_ids"][representation.source],
    },
)
BASE_KERNEL = Record(
    BaseKernel,
    {"name": TEXT, "representation": whole(0, "c"), "formula": _is_formula, "automatic": FLAG},
    stored_as={"BaseKernel": "Member", "representation": "channel"},
)
KERNEL_SET = Record(
    KernelSet,
    {
        "representations": list_of(either(REPRESENTATION, ID_REPRESENTATION), "c"),
        "base_kernels": list_of(BASE_KERNEL, "m"),
        "products": list_of(list_of(whole(0, "m"))),
        "normalize": holds(None, "trace", "sphere"),
        "centred": FLAG,
        "grand_means": reals("m"),
        "factors": reals("m"),
    },
    rules={
        "products": lambda kernels, _: (
            bool(kernels.base_kernels) and all(len(one) > 1 for one in kernels.products)
        ),
        "sample IDs": _only_similarities_take_ids,
    },
    stored_as={"representations": "channels", "base_kernels": "members"},
)
REFERENCE = Record(
    Reference,
    {"sample": SAMPLE, "weights": array("iuf", "n", above=0)},
    sizes=lambda reference, _: {"n": len(reference.sample)},
)
BASIS = Record(
    Basis,
    {
        "kernels": KERNEL_SET,
        "centres": SAMPLE,
        "means": optional(reals("m n")),
        "reference": optional(REFERENCE),
    },
    sizes=lambda basis, _: {"m": len(basis.kernels.base_kernels), "n": len(basis.centres)},
    rules={"views": _has_centres},
)
PLANES = Record(
    Planes,
    {"kernels": KERNEL_SET, "normals": list_of(reals("_ s"), "m"), "absent": reals("m s")},
    sizes=lambda planes, _: {"m": len(planes.kernels)},
    rules={"planes": _normals_fit},
)


class _HasBasis(Protocol):
    @property
    def basis(self) -> Basis | None: ...


def basis_sizes(holder: _HasBasis, sizes: Sizes) -> Sizes:
    """The numbers of centres and of kernels, for a record that holds a basis."""
    if holder.basis is None:
        return {"n": 0, "k": 0}
    return {"n": len(holder.basis.centres), "k": len(holder.basis.kernels)}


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
    sizes=basis_sizes,
    rules={"kernel weights": lambda expansion, sizes: len(expansion.weights) in (1, sizes["s"])},
)
ROW_BASIS = Record(
    RowBasis,
    {
        "representations": list_of(REPRESENTATION, "t"),
        "centres": SAMPLE,
        "widths": reals("t n", above=0),
        "means": reals("t n"),
        "shares": optional(reals("t", at_least=0)),
        "kernels": optional(list_of(lambda kernel, _: isinstance(kernel, Exponential), "t")),
    },
    rules={
        "channels": lambda basis, sizes: _sources(basis) == list(range(sizes["t"])),
        "centres": lambda basis, _: _has_every_table(basis.centres),
    },
    added=("shares", "kernels"),
    stored_as={"representations": "channels"},
)
LANDMARKS = Record(
    Landmarks,
    {
        "representations": list_of(REPRESENTATION, "c"),
        "gammas": reals("c", above=0),
        "weights": reals("t", at_least=0),
        "sample": SAMPLE,
        "spreads": optional(list_of(reals("_", at_least=0), "c")),
    },
    rules={
        "spreads": _spreads_fit,
        "channels": lambda one, sizes: set(_sources(one)) == set(range(sizes["t"])),
        "landmarks": lambda one, _: len(one) > 0 and _has_every_table(one.sample),
        "features": lambda _, sizes: not sizes["precomputed"],
    },
    added=("spreads",),
    stored_as={"representations": "channels"},
)
COVARIATES = Record(
    Covariates,
    {
        "views": positions("_", "t"),
        "coded": positions("l", "columns"),
        "levels": reals("l"),
        "means": reals("regressors"),
        "factors": reals("regressors", at_least=0),
    },
    sizes=_covariate_sizes,
)
REGRESSION = Record(
    Regression,
    {"scaling": SCALING, "coef": reals("design w"), "variance_coef": reals("design w")},
    sizes=lambda regression, _: {"w": regression.coef.shape[-1]},
)
ADJUSTMENT = Record(
    Adjustment,
    {
        "covariates": COVARIATES,
        "regressions": list_of(optional(REGRESSION), "t"),
        "widths": array("i", "t"),
    },
    sizes=lambda adjustment, _: {"design": len(adjustment.covariates.means) + 1},
    rules={"regressions": _regressions_fit},
)
TAMED = Record(
    Tamed,
    {"centres": reals("w"), "widths": reals("w", at_least=0), "factors": reals("w", at_least=0)},
    sizes=lambda taming, _: {"w": len(taming.centres)},
)
CLUSTER_MAP = Record(
    ClusterMap,
    {
        "placement": Record(
            Placement,
            {"landmarks": LANDMARKS, "scales": reals("n", above=0), "coordinates": reals("n d")},
            sizes=lambda placement, _: {"n": len(placement.landmarks)},
        ),
        "centres": reals("s d"),
        "embedding": reals("rows d"),
        "agreement": reals("t"),
        "tried": array("i", "r", at_least=2),
        "stability": reals("r figures"),
        "adjustment": optional(ADJUSTMENT),
        "picture": optional(reals("rows d")),
        "outliers": positions("_", "rows"),
        "tamings": optional(list_of(optional(TAMED), "t")),
    },
    sizes=lambda found, _: {"d": found.centres.shape[-1], "figures": len(STABILITY_COLUMNS)},
    rules={"tamings": _tamings_fit},
    added=("adjustment", "picture", "outliers", "tamings"),
)
PREDICTOR = either(
    EXPANSION,
    CLUSTER_MAP,
    Record(
        ViewMean,
        {"expansion": EXPANSION, "table_views": positions("t", "v")},
        sizes=lambda _, sizes: {"s": sizes["s"] * sizes["v"]},
        rules={"views": lambda mean, sizes: np.array_equal(mean.table_views, sizes["views"])},
    ),
    Record(
        RowExpansion,
        {"basis": ROW_BASIS, "coef": reals("n s"), "intercept": reals("s")},
        sizes=lambda expansion, _: {"n": len(expansion.coef)},
    ),
    Record(
        CombinedKernel,
        {
            "basis": BASIS,
            "mix": reals("k", at_least=0),
            "onto": optional(reals("n _")),
            "shift": number(0),
        },
        sizes=basis_sizes,
        added=("shift",),
    ),
)
