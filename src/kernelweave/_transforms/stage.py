"""The first step from a view to its kernels: a scikit-learn transformer, before any scaling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from kernelweave._arrays import Array, Table, all_finite, entries
from kernelweave._data.converters.base import NUMBER, SAMPLE_ID, VECTOR
from kernelweave._data.layout import Layout
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample, ViewTable, as_table
from kernelweave._transforms.counts import Counts
from kernelweave._transforms.encoders import Encoding, EncodingTransformer
from kernelweave._transforms.image import Image
from kernelweave._transforms.text import Text
from kernelweave._transforms.training_view import Family

PASSTHROUGH = "passthrough"


@dataclass
class Transforms:
    """A transformer for each of a sample's tables, or None where it is used as it is.

    Typed columns have `Text` by default, which becomes an `Encoding` once it is fitted.
    """

    steps: list[Any]

    @classmethod
    def of(cls, steps: list[Any], layout: Layout) -> Self:
        """From the user's for each view, with None for the default. The result has one for each
        table, of which a view of precomputed kernels may have several.
        """
        steps = [None if _leaves_numbers(step) else step for step in steps]
        for step in steps:
            if isinstance(step, type):
                raise ValueError(f"transforms holds a class. Pass {step.__name__}() instead.")
            if not (step is None or (hasattr(step, "fit") and hasattr(step, "transform"))):
                raise ValueError(f"transforms holds {step!r}, which has no fit and transform.")
        chosen: list[object] = []
        for view in layout.table_views().tolist():
            step = steps[view]
            name = layout.names[view]
            if name in layout.cells:
                chosen.append(None)
                continue
            if SAMPLE_ID in (layout.view_kinds(view) or ()):
                raise ValueError(
                    f"View {name!r} stands for a matrix of similarities or distances. Only a model "
                    "that takes kernels can use it, and must be given the data set's own."
                )
            default = Text() if layout.view_kinds(view) else None
            # A view of numbers has nothing for `Text` or `Image` to encode.
            is_idle = step is None or (default is None and isinstance(step, EncodingTransformer))
            chosen.append(default if is_idle else step)
        return cls(chosen)

    def applied(self) -> "Transforms":
        """For rows that have been through these steps already."""
        return _Applied(self.steps)

    def __bool__(self) -> bool:
        return any(step is not None for step in self.steps)

    @property
    def uses_labels(self) -> list[bool]:
        return [step is not None and _uses_labels(step) for step in self.steps]

    @property
    def scaled(self) -> list[bool]:
        """Which tables come out in no need of a scaling."""
        return [isinstance(step, Encoding) and step.factors is not None for step in self.steps]

    def families(self, table: int) -> list[Family]:
        """The parts of a table's output that should have kernels of their own."""
        step = self.steps[table]
        return step.families if isinstance(step, Encoding) else []

    def origins(self, layout: Layout, view: int) -> tuple[Array, list[str]]:
        """For each feature of a view under no step or an `Encoding`: the position of its column in
        the view, and its name.
        """
        names = layout.feature_names(view)
        step = self.steps[view]
        if step is None:
            return np.arange(len(names)), names
        widths = [encoder.width for encoder in step.encoders]
        return np.repeat(np.arange(len(names)), widths), step.feature_names(names)

    def fitted(self, sample: Sample, y: Any, weights: Array) -> Self:
        """Fitted to the rows of nonzero weight that have each view."""
        if not self:
            return self
        steps = list(self.steps)
        for view, (step, table) in enumerate(zip(self.steps, sample.tables, strict=True)):
            rows = np.flatnonzero(weights * sample.present[view])
            if step is None or isinstance(step, Encoding) or not len(rows):
                continue
            assert table is not None
            if isinstance(step, EncodingTransformer):
                assert isinstance(table, Records)
                steps[view] = step._learn(table[rows], weights[rows])
                continue
            weighted = np.ptp(weights[rows]) and has_fit_parameter(step, "sample_weight")
            options = {"sample_weight": weights[rows]} if weighted else {}
            labelled = y is not None and _uses_labels(step)
            steps[view] = clone(step, safe=False)
            steps[view].fit(_input(step, table[rows]), y[rows] if labelled else None, **options)
        return type(self)(steps)

    def __call__(self, sample: Sample) -> Sample:
        if not self:
            return sample
        tables = [
            table if step is None else _transformed(step, table, present)
            for step, table, present in zip(self.steps, sample.tables, sample.present, strict=True)
        ]
        return Sample.of(tables, sample.present)


def transformed_views(transforms: object) -> dict[str, bool]:
    """The views or columns that `transforms` names, and whether each is taken for text."""
    by_view = transforms if isinstance(transforms, Mapping) else {}
    own = {name: step for name, step in by_view.items() if not _leaves_numbers(step)}
    return {name: isinstance(step, Text) for name, step in own.items()}


def image_views(transforms: object) -> frozenset[str | None]:
    """The views or columns whose transformer is `Image`. None stands for every view."""
    by_view = transforms if isinstance(transforms, Mapping) else {None: transforms}
    return frozenset(name for name, step in by_view.items() if isinstance(step, Image))


def holds_counts(transforms: object, view: str) -> bool | None:
    """Whether `transforms` says that a view holds counts. None leaves that to its values."""
    step = transforms.get(view) if isinstance(transforms, Mapping) else transforms
    if step is None or isinstance(step, EncodingTransformer):
        return None
    return isinstance(step, Counts)


def _leaves_numbers(step: object) -> bool:
    """Whether this stage has nothing to do for a step. The layout has made counts into shares."""
    if isinstance(step, str):
        return step == PASSTHROUGH
    return step is None or isinstance(step, Counts)


class _Applied(Transforms):
    def __bool__(self) -> bool:
        return False


def _uses_labels(step: Any) -> bool:
    """Only those get y. scikit-learn's own say so, select or predict; others are assumed to."""
    nested = step.get_params().values() if isinstance(step, BaseEstimator) else ()
    return any(
        hasattr(part, "get_support")
        or hasattr(part, "predict")
        or not type(part).__module__.startswith("sklearn.")
        or get_tags(part).target_tags.required
        for part in (step, *nested)
        if hasattr(part, "fit") and not isinstance(part, EncodingTransformer)
    )


def _input(step: Any, table: ViewTable) -> ViewTable | pd.DataFrame | list[str]:
    """Lists go in as numbers, and other kinds as a frame, or as plain strings to a vectoriser."""
    if not isinstance(table, Records) or isinstance(step, Encoding):
        return table
    if set(table.kinds) <= {NUMBER, VECTOR}:
        return Encoding.learn(table, np.ones(table.shape[0])).transform(table)
    # These are slow to import, and a model of numbers does not need them.
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
    from sklearn.pipeline import FeatureUnion, Pipeline

    while isinstance(step, Pipeline | FeatureUnion):
        step = step[0] if isinstance(step, Pipeline) else step.transformer_list[0][1]
    if isinstance(step, CountVectorizer | HashingVectorizer):
        return [" ".join(map(str, cells)) for cells in table.frame.fillna("").to_numpy()]
    return table.frame


def _transformed(step: Any, table: ViewTable, present: Array) -> Table | None:
    """Rows that lack the view never reach the transformer, and are zeros in the result."""
    if table is None or not present.any():
        is_known = table is not None and isinstance(step, Encoding)
        return sparse.csr_array((len(present), step.width)) if is_known else None
    if isinstance(step, Encoding) and isinstance(table, Records) and present.all():
        return step.transform(table)  # which needs no copy of its input, and no check
    name = f"the output of {type(step).__name__}"
    values = as_table(step.transform(_input(step, table[present])), name)  # of a copy
    if values.shape[0] != present.sum():
        raise ValueError(f"There are {values.shape[0]} rows in {name}, for {present.sum()} given.")
    if not all_finite(np.nan_to_num(entries(values), posinf=np.inf, neginf=np.inf)):
        raise ValueError(f"There is infinity in {name}.")
    if present.all():
        return values
    return sparse.eye_array(len(present), format="csc")[:, present].tocsr() @ values
