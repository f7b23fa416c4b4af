"""What a fitted model does, in sentences that are put together from its parts' own phrases."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from kernelweave._arrays import entries, is_sparse
from kernelweave._checks import counted
from kernelweave._data.converters.base import DATE, NUMBER, VECTOR
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import Estimator, fitted_model, method_sentences
from kernelweave._evaluation.rows import Rows
from kernelweave._kernels.base_kernels import BaseKernel, KernelList
from kernelweave._model.model import Model
from kernelweave._outcomes.kinds import reporter_for
from kernelweave._phrases import in_series, phrase_of, settings_in_words

_NAMED_VIEWS = 6


def model_sentences(estimator: BaseEstimator, rows: Rows, which: str) -> Iterator[str]:
    """The steps of an estimator fitted to some of these rows, and what `which` model chose."""
    has_raw_input = not isinstance(estimator, Pipeline)
    while isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps[:-1] if hasattr(step, "fit")]
        if steps:
            yield f"The data first passed through {', then '.join(map(phrase_of, steps))}."
        estimator = estimator[-1]
    if not isinstance(estimator, Estimator):
        return
    model = fitted_model(estimator)
    yield from transform_sentences(model)
    if has_raw_input:
        yield from _gaps(model, rows)
    yield from method_sentences(estimator)
    if getattr(estimator, "class_weight", None) is not None:
        yield f"The classes were weighted, with class_weight={estimator.class_weight!r}."
    yield from reporter_for(model.outcome).sentences()
    yield from _choices(model, which)


def transform_sentences(model: Model) -> Iterator[str]:
    views_by_phrase: dict[str, list[str]] = defaultdict(list)
    for table in model.layout.counts:
        views_by_phrase[phrase_of(table.shares)] += table.views
    for view, step in zip(model.layout.table_views(), model.transforms.steps, strict=True):
        phrase = "" if step is None else phrase_of(step)
        if phrase:
            views_by_phrase[phrase].append(model.layout.names[view])
    for phrase, views in views_by_phrase.items():
        subject = "the data" if len(model.layout.names) == 1 else _named(views)
        yield f"We transformed {subject} by {phrase}."


def _gaps(model: Model, rows: Rows) -> Iterator[str]:
    if not rows.pairwise and _lacks_numbers(model.layout.read(rows.X, "evaluate")):
        which = "that remained " if model.transforms else ""
        yield f"Missing numbers {which}were imputed by their column's mean in the training samples."
    if not rows.present.all():
        yield "A sample that lacked a view was kept, and scored from its other views."


def _lacks_numbers(sample: Sample) -> bool:
    """Whether any number is missing from a view that its row has."""
    for table, present in zip(sample.tables, sample.present, strict=True):
        gaps = np.zeros(0, bool)
        if isinstance(table, Records):
            is_numeric = np.isin(table.kinds, [NUMBER, VECTOR, DATE])
            gaps = table.frame.iloc[present, is_numeric].isna().to_numpy()
        elif isinstance(table, np.ndarray) or is_sparse(table):
            gaps = np.isnan(entries(table[present]))
        if gaps.any():
            return True
    return False


def _choices(model: Model, which: str) -> Iterator[str]:
    """The kernels that have weight, and the settings, such as c."""
    record = model.record
    kernel_lists: list[KernelList] = model.predictor.kernel_sets  # type: ignore[attr-defined]
    n_offered = len(record.kernel_names)
    n_used = int(np.atleast_2d(record.kernel_weights).any(axis=0).sum())
    count = counted(n_used, "kernel")
    if n_used < n_offered:
        count = f"{n_used:,} of {n_offered:,} candidate kernels"
    settings = f"had {settings_in_words(record.chosen)}, and " if record.chosen else ""
    n_products = sum(len(kernels.products) for kernels in kernel_lists)
    if n_products:
        count += f", including {counted(n_products, 'product')} of others"
    yield f"{which} {settings}used {count}."
    yield from _kernels_by_view(kernel_lists, record.view_weights)
    yield from family_sentences(model)
    if any(one.is_screened for kernels in kernel_lists for one in kernels.representations):
        yield (
            "Screening kept the columns that were associated with the outcome in the training "
            "samples, at a false discovery rate of 5% (Benjamini and Hochberg, 1995)."
        )


def family_sentences(model: Model) -> Iterator[str]:
    """The weight of each family of columns, if their names showed any."""
    record = model.record
    means = np.atleast_2d(record.kernel_weights).mean(axis=0)
    weights = dict(zip(record.kernel_names, means, strict=True))
    by_family: dict[str, float] = defaultdict(float)
    for kernels in model.predictor.kernel_sets:  # type: ignore[attr-defined]
        for position, base in enumerate(kernels.base_kernels):
            family = kernels.representation_of(position).family
            if family is not None:
                by_family[family] += weights[base.name]
    if by_family:
        heaviest_first = sorted(by_family, key=by_family.__getitem__, reverse=True)
        shares = in_series(f"“{family}” {by_family[family]:.2f}" for family in heaviest_first)
        yield f"The families’ kernels had these weights: {shares}."


def _kernels_by_view(kernel_lists: list[KernelList], view_weights: list[float]) -> Iterator[str]:
    """Each view's kernels, with the columns that they see. Many views are described together."""
    has_names = 1 < len(view_weights) <= _NAMED_VIEWS
    by_view: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kernels in kernel_lists:
        for position, base in enumerate(kernels.base_kernels):
            representation = kernels.representation_of(position)
            if view_weights[representation.view]:
                view = representation.view_name if has_names else ""
                phrase = _kernel(base) if len(view_weights) <= _NAMED_VIEWS else _kind(base)
                by_view[view][phrase_of(representation)].append(phrase)

    views_by_phrase = defaultdict(list)
    for view, by_columns in by_view.items():
        views_by_phrase[_on_columns(by_columns)].append(view)
    for text, views in views_by_phrase.items():
        yield f"For {_named(views)} it had {text}." if has_names else f"It had {text}."


def _on_columns(kernels_by_columns: Mapping[str, list[str]]) -> str:
    """As in "Gaussian kernels on standardised columns and column quantiles; linear ..."."""
    columns_by_kinds = defaultdict(list)
    for columns, kernels in kernels_by_columns.items():
        columns_by_kinds[in_series(sorted(kernels, key=str.lower))].append(columns)
    parts = []
    for kinds, all_columns in columns_by_kinds.items():
        series = in_series(all_columns)
        parts.append(f"{kinds} kernels on {series}" if series else f"{kinds} kernels")
    return "; ".join(parts)


def _kind(base: BaseKernel) -> str:
    return phrase_of(base.formula)


def _kernel(base: BaseKernel) -> str:
    """The kind of kernel, with its parameters if it is one that the user named."""
    parameters = base.formula.get_params(deep=False)
    numbers = {name: value for name, value in parameters.items() if isinstance(value, Real)}
    if base.automatic or not numbers:
        return _kind(base)
    return f"{_kind(base)} ({settings_in_words(numbers)})"


def _named(views: list[str]) -> str:
    if len(views) > _NAMED_VIEWS:
        return counted(len(views), "view")
    return in_series(f"“{view}”" for view in views)
