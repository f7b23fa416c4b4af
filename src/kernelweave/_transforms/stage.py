"""The first step from a view to its kernels: a scikit-learn transformer, before any scaling."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from kernelweave._arrays import Array, Table, all_finite, entries
from kernelweave._data.sample import Sample, as_table


@dataclass
class Transforms:
    """A transformer for each of a sample's tables, or None where it is used as it is."""

    steps: list[Any]

    def __post_init__(self) -> None:
        for step in self.steps:
            if not (step is None or (hasattr(step, "fit") and hasattr(step, "transform"))):
                raise ValueError(f"transforms holds {step!r}, which has no fit and transform.")

    def __bool__(self) -> bool:
        return any(step is not None for step in self.steps)

    @property
    def uses_labels(self) -> list[bool]:
        return [step is not None and _uses_labels(step) for step in self.steps]

    def fitted(self, sample: Sample, y: Any, weights: Array) -> Self:
        """Fitted to the rows of nonzero weight that have each view."""
        steps = list(self.steps)
        for view, (step, table) in enumerate(zip(self.steps, sample.tables, strict=True)):
            if step is not None and len(rows := np.flatnonzero(weights * sample.present[view])):
                weighted = np.ptp(weights[rows]) and has_fit_parameter(step, "sample_weight")
                options = {"sample_weight": weights[rows]} if weighted else {}
                assert table is not None
                labelled = y is not None and _uses_labels(step)
                steps[view] = clone(step, safe=False)
                steps[view].fit(table[rows], y[rows] if labelled else None, **options)
        return type(self)(steps)

    def __call__(self, sample: Sample) -> Sample:
        if not self:
            return sample
        tables = [
            table if step is None else _transformed(step, table, present)
            for step, table, present in zip(self.steps, sample.tables, sample.present, strict=True)
        ]
        return Sample(tables, sample.present)


def _uses_labels(step: Any) -> bool:
    """Only those get y. scikit-learn's own say so, select or predict; others are assumed to."""
    nested = step.get_params().values() if isinstance(step, BaseEstimator) else ()
    return any(
        hasattr(part, "get_support")
        or hasattr(part, "predict")
        or not type(part).__module__.startswith("sklearn.")
        or get_tags(part).target_tags.required
        for part in (step, *nested)
        if hasattr(part, "fit")
    )


def _transformed(step: Any, table: Table, present: Array) -> Table:
    """Rows that lack the view never reach the transformer, and are zeros in the result."""
    if table is None or not present.any():
        return None
    name = f"the output of {type(step).__name__}"
    values = as_table(step.transform(table[present]), name)  # a copy, which it may change
    if not all_finite(np.nan_to_num(entries(values), posinf=np.inf, neginf=np.inf)):
        raise ValueError(f"There is infinity in {name}.")
    if present.all():
        return values
    return sparse.eye_array(len(present), format="csc")[:, present].tocsr() @ values
