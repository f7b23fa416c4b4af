"""From --method, --kernel, --weights and their like to estimators."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

import kernelweave
from kernelweave._checks import counted, listing, warn
from kernelweave._cli.console import Given, inform
from kernelweave._cli.files import named, scoped
from kernelweave._data.converters.base import IMAGE, TEXT
from kernelweave._data.layout import Layout
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._evaluation.baselines import method_name
from kernelweave._kernels import formulas
from kernelweave._kernels.similarity import Similarity
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._transforms.stage import PASSTHROUGH
from kernelweave.transforms import Counts, Image, Text
from kernelweave.weights import _resolve

if TYPE_CHECKING:  # it needs Dask
    from kernelweave._readers.cluster import ClusterDataset

Data: TypeAlias = "Dataset | ClusterDataset"
Views: TypeAlias = Mapping[str, object] | None
Literal: TypeAlias = str | int | float | bool | None

# The first method that has an estimator for a task is its default. None means no labels.
_METHODS: dict[str, dict[str | None, str]] = {
    "mkmed": {"classification": "MKMEDClassifier"},
    "mvmed": {"classification": "MVMEDClassifier"},
    "svm2k": {"classification": "SVM2KClassifier"},
    "cox": {"survival": "MKLSurvival"},
    "mkl": {
        "classification": "MKLClassifier",
        "regression": "MKLRegressor",
        "survival": "MKLSurvival",
    },
    "emkl": {"classification": "EMKLClassifier", "regression": "EMKLRegressor"},
    "one-class": dict.fromkeys((None, "classification", "regression"), "MKLOneClass"),
}
_LABELS = {
    "classification": "the labels are classes",
    "regression": "the labels look like quantities",
    "survival": "the labels are survival times",
}
RESOURCES = ("max_memory", "n_jobs", "device")
_PASSED_ON = (
    *("loss", "normalize", "class_weight", "multiclass", "per_class_weights", "rank", "tol"),
    *("margin_prior", "max_iter", *RESOURCES),
)
_FEW_GENES = 0.2
_FLAGS = {"kernels": "kernel", "transforms": "text-model"}
_NO_COUNTS = "none"
_WORDS = {"none": None, "true": True, "false": False}


def method_of(text: str) -> str:
    given = text.partition(":")[0]
    for name in _METHODS:
        if name.replace("-", "") == given.lower().replace("-", "").replace("_", ""):
            return name
    raise ValueError(f"--method {given} is unknown; use one of {listing(_METHODS, 20)}.")


def reading_hints(given: Given) -> dict[str, Any]:
    """What the choice of method and kernel says of the files."""
    methods = list(map(method_of, given["method"]))
    kernels = [name.lower() for texts in scoped(given["kernel"]).values() for name in texts]
    if "precomputed" in kernels and len(set(kernels)) > 1:
        raise ValueError("--kernel precomputed applies to every view, and takes no other kernel.")
    with_kernel = [view for view, texts in scoped(given["kernel"]).items() if texts != ["auto"]]
    precomputed: object = dict.fromkeys(with_kernel, False) or None
    if None in with_kernel or "precomputed" in kernels:
        precomputed = "precomputed" in kernels
    return {
        "task": given["task"],
        "precomputed": precomputed,
        "labelled": methods != ["one-class"],
    }


def build_estimators(given: Given, dataset: Data) -> dict[str, Estimator]:
    """One estimator for each method and, where it takes weights, each weighting."""
    suited = [name for name, kinds in _METHODS.items() if dataset.task in kinds]
    views = _views(given, dataset)
    settings = _settings(given, dataset, views)
    estimators = {}
    used = {"random_state"}
    for text, weights in product(given["method"] or suited[:1], given["weights"] or [None]):
        kind = _METHODS[method_of(text)].get(dataset.task)
        if kind is None:
            others = " or ".join(name for name in suited if name != "one-class")
            remedy = ", or --task classification" if dataset.task == "regression" else ""
            raise ValueError(
                f"--method {text} is for {' or '.join(map(str, _METHODS[method_of(text)]))}, but "
                f"{_LABELS[str(dataset.task)]}. Use --method {others}{remedy}."
            )
        estimator = getattr(kernelweave, kind)(views=views)
        known = estimator.get_params(deep=False)
        if kind.startswith("EMKL") and _matrices_of(dataset):
            raise ValueError(
                f"EMKL needs features, and {listing(_matrices_of(dataset))} is a matrix."
            )
        if kind.startswith("EMKL") and len(set(map(method_of, given["method"]))) > 1:
            weights = None  # beside other methods it stays the paper's, unless it names its own
        params = settings if weights is None else settings | {"weights": _weights(weights)}
        params = {"C" if key == "c" and "C" in known else key: params[key] for key in params}
        used |= {key.lower() for key in params if key in known}
        estimator.set_params(**{key: value for key, value in params.items() if key in known})
        _configure(estimator, "--method", text)
        details = [text.partition(":")[2], weights if "weights" in known else None]
        suffix = f" ({'; '.join(filter(None, details))})" if any(details) else ""
        estimators[method_name(estimator) + suffix] = estimator
    for key in [*settings, "weights"] if given["weights"] else settings:
        if key not in used:
            flag = _FLAGS.get(key, key.replace("_", "-"))
            raise ValueError(f"--{flag} does not apply to {listing(estimators)}.")
    return estimators


def cluster_settings(given: Given, dataset: Data) -> dict[str, Any]:
    if dataset.precomputed or _matrices_of(dataset):
        raise ValueError("cluster needs features, and these files hold precomputed kernels.")
    given = defaultdict(lambda: None, given, kernel=())
    views = _views(given, dataset)
    settings = _settings(given, dataset, views)
    numbers = [_literal(part) for part in given["clusters"].split(",")]
    settings |= {"views": views, "n_clusters": numbers if len(numbers) > 1 else numbers[0]}
    return settings | {"weights": _weights((given["weights"] or ["auto"])[-1])}


def _views(given: Given, dataset: Data) -> Views:
    """A single table stays the one view `data` if a flag names that."""
    if given["gene_sets"]:
        return _gene_sets(given, dataset)
    names = {*scoped(given["kernel"]), *scoped(given["scale"]), *given["counts"]}
    for weights in map(_weights, given["weights"]):
        names.update(weights if isinstance(weights, dict) else ())
    return {"data": slice(None)} if dataset.views is None and "data" in names else dataset.views


def _gene_sets(given: Given, dataset: Data) -> Views:
    """A table with few of the genes beside another's, such as the clinical one, stays a view."""
    views: dict[str, Any] = kernelweave.read_gmt(given["gene_sets"], dataset.X)
    in_sets = layout_of(dataset, views).used
    inform(given, f"Made {counted(len(views), 'view')} of gene sets, with {len(in_sets):,} columns")
    tables = layout_of(dataset)
    found = [np.isin(tables.positions(k), in_sets) for k in range(len(tables.names))]
    for name, columns, used in zip(tables.names, tables.columns, found, strict=True):
        if used.sum() < _FEW_GENES * max(map(np.sum, found)):
            views[name] = columns
        elif not used.all():
            warn(
                f"{(~used).sum():,} of the {len(used):,} columns of {name!r} are in none of the "
                "gene sets, and the model does not use them."
            )
    return views


def _settings(given: Given, dataset: Data, views: Views) -> dict[str, Any]:
    stated = [name for name in _PASSED_ON if given[name] is not None]
    settings: dict[str, object] = {name: _literal(given[name]) for name in stated}
    settings["random_state"] = given["seed"]
    if given["c"] is not None:
        values = [_literal(part) for part in given["c"].split(",")]
        settings["c"] = values if len(values) > 1 else values[0]
    if given["scale"]:
        settings["scale"] = _by_view(
            given["scale"], dataset, views, lambda texts: _literal(texts[-1])
        )
    if given["text_model"] or given["image_model"] or given["counts"]:
        settings["transforms"] = _transforms(given, dataset, views)
    if dataset.precomputed:
        settings["kernels"] = "precomputed"
    elif given["kernel"]:
        settings["kernels"] = _by_view(given["kernel"], dataset, views, _kernels)
    if _matrices_of(dataset):
        named_kernels = settings.get("kernels")
        by_view = named_kernels if isinstance(named_kernels, dict) else {}
        settings["kernels"] = by_view | _matrices_of(dataset)
    return settings


def _matrices_of(dataset: Data) -> dict[str, Similarity]:
    """The kernel of each view whose file is a matrix."""
    return dataset.kernels if isinstance(dataset, Dataset) else {}


def _transforms(given: Given, dataset: Data, views: Views) -> object:
    """The transform for every view, or one for each where flags name some."""
    text = Text(model=given["text_model"]) if given["text_model"] else None
    if text is not None and (dataset.precomputed or not _has_text(layout_of(dataset))):
        raise ValueError("--text-model needs a column of free text, and the data has none.")
    if given["image_model"] and not given["images"]:
        raise ValueError("--image-model needs a column of images. Name it with --images.")
    if not (given["counts"] or given["image_model"]):
        return text
    if dataset.precomputed:
        raise ValueError("--counts needs features, and these files hold precomputed kernels.")
    layout = layout_of(dataset, views)
    chosen: dict[str, object] = {}
    for view, name in enumerate(layout.names):
        kinds = layout.view_kinds(view) or ()
        if given["image_model"] and IMAGE in kinds:
            if text is not None and TEXT in kinds:
                raise ValueError(
                    f"View {name!r} has text and images, but can take only one pretrained model. "
                    "Give each a view of its own."
                )
            chosen[name] = Image(model=given["image_model"])
        elif text is not None and TEXT in kinds:
            chosen[name] = text
        elif _NO_COUNTS in given["counts"]:
            chosen[name] = PASSTHROUGH
    for name in given["counts"]:
        if name != _NO_COUNTS:
            chosen |= dict.fromkeys(_views_within(name, layout, layout_of(dataset)), Counts())
    return chosen


def _views_within(name: str, layout: Layout, tables: Layout) -> list[str]:
    """The view of this name, or the views, such as gene sets, that are cut from such a table."""
    if name in layout.names:
        return [name]
    if name not in tables.names and name != "data":
        raise ValueError(f"--counts {name} is no view; use one of {listing(tables.names, 20)}.")
    columns = tables.positions(tables.index(name)) if name in tables.names else tables.used
    return [
        view for k, view in enumerate(layout.names) if np.isin(layout.positions(k), columns).all()
    ]


def _has_text(layout: Layout) -> bool:
    return any(converter.kind == TEXT for converter in layout.converters(layout.used))


def _by_view(
    values: list[str], dataset: Data, views: Views, convert: Callable[[list[str]], object]
) -> object:
    by_view = {view: convert(texts) for view, texts in scoped(values).items()}
    shared = by_view.pop(None, "auto")
    if not by_view:
        return shared
    return dict.fromkeys(views or layout_of(dataset).names, shared) | by_view


def layout_of(dataset: Data, views: Views = None) -> Layout:
    """The views as an estimator will see them: it divides a single raw table by type."""
    estimator = kernelweave.MKLClassifier(views or dataset.views, transforms=PASSTHROUGH)
    return layout_for(estimator, dataset.X)[0]


def _kernels(texts: list[str]) -> object:
    if texts == ["auto"]:
        return "auto"
    parts = [part for text in texts for part in ([text] if ":" in text else text.split(","))]
    kernels = [_built(formulas.BY_NAME, "--kernel", part) for part in parts]
    return kernels if len(kernels) > 1 else kernels[0]


def _weights(text: str) -> object:
    if text.lower() in ("auto", "uniform"):
        return text.lower()
    if "=" in text.partition(":")[0]:
        return {view: _literal(text) for view, text in named("weights", text.split(",")).items()}
    numbers = [_literal(part) for part in text.split(",")]
    if all(isinstance(number, int | float) for number in numbers):
        return numbers
    return _built(_resolve.BY_NAME, "--weights", text)


def _built(
    makers: Mapping[str, Callable[[], BaseEstimator]], flag: str, text: str
) -> BaseEstimator:
    name = text.partition(":")[0].strip().lower().replace("-", "_")
    if name not in makers:
        raise ValueError(f"{flag} {text} is unknown; use one of {listing(makers, 20)}.")
    return _configure(makers[name](), flag, text)


def _configure(target: BaseEstimator, flag: str, text: str) -> BaseEstimator:
    """Set the parameters that follow the colon, as in lpnorm:p=2,tol=1e-4."""
    known = [name for name in target.get_params(deep=False) if name != "views"]
    for pair in filter(None, text.partition(":")[2].split(",")):
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not equals or key not in known:
            raise ValueError(
                f"{flag} {text}: {pair!r} must be KEY=VALUE, where the keys are "
                f"{listing(known, 30) or 'none'}."
            )
        target.set_params(**{key: _literal(value.strip())})
    return target


def _literal(text: Literal) -> Literal:
    if not isinstance(text, str):
        return text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.lower(), text)


def threshold_of(text: str) -> float | dict[str, float]:
    """A probability, or a target as `evaluate` takes it."""
    name, _, share = text.partition("=")
    value = _literal(share or name)
    if not isinstance(value, int | float) or (share and name not in ("sensitivity", "specificity")):
        raise ValueError(f"--threshold {text} must be like sensitivity=0.9 or specificity=0.95.")
    return {name: value} if share else value
