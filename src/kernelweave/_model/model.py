"""What a fit learned, as plain data apart from the estimator."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.layout import Layout, refuse_empty_rows
from kernelweave._data.sample import Sample
from kernelweave._kernels.members import KernelList
from kernelweave._model.drift import Ranges
from kernelweave._model.expansion import Expansion
from kernelweave._outcomes.outcome import Outcome
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.stage import Transforms


class Predictor(Protocol):
    """A function of transformed rows."""

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """(n_rows, n_tasks)."""

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """(n_rows, n_views, n_tasks), which add up to the scores less `intercept_`."""

    def attributes(self) -> dict[str, Any]:
        """The estimator's fitted attributes that describe it."""


@dataclass
class FitRecord:
    """What the fit chose and how it ended. Prediction needs none of it.

    `n_rows` counts the rows shown, and `mass` is their total weight. `chosen` has c and its like,
    by name. `support` and `dual_coef` are empty, and `steps` None, where nothing was solved.
    """

    kernel_names: list[str]
    kernel_weights: Array
    view_weights: list[float]
    n_rows: int
    mass: float
    rank: int | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    support: Array = field(default_factory=lambda: np.arange(0))
    dual_coef: Array = field(default_factory=lambda: np.zeros((0, 0)))
    objective: float = 0.0
    gap: float = 0.0
    steps: int | None = None
    converged: bool = True

    @classmethod
    def of(
        cls, kernels: KernelList, weights: Array, n_views: int, n_rows: int, mass: float
    ) -> Self:
        """`weights` is (n_kernels,), or has a row for each task."""
        by_view = np.atleast_2d(weights) @ kernels.view_shares(n_views)
        shares = (by_view / by_view.sum(axis=1, keepdims=True)).mean(axis=0)
        return cls(kernels.names, weights, shares.tolist(), n_rows, mass)

    def listing(self, offered: list[str]) -> Self:
        """With a weight of 0 for each offered kernel that was left out, so that the list of weights
        is as long whatever the labels.
        """
        names = list(dict.fromkeys(offered + self.kernel_names))
        weights = np.zeros((*self.kernel_weights.shape[:-1], len(names)))
        weights[..., pd.Index(names).get_indexer(self.kernel_names)] = self.kernel_weights
        return replace(self, kernel_names=names, kernel_weights=weights)


@dataclass
class Model:
    """Rows pass through `layout`, `transforms`, `predictor` and `outcome`, in that order.

    `always_present` marks the tables that every training row had. `stream` is the state that
    `partial_fit` goes on from. `ranges` is None in the files of earlier releases.
    """

    layout: Layout
    transforms: Transforms
    outcome: Outcome
    predictor: Predictor
    always_present: Array
    record: FitRecord
    stream: Any = None
    ranges: Ranges | None = None

    @property
    def takes_batches(self) -> bool:
        """Whether a batch can add to it: it must have landmarks, and one mix of kernels."""
        predictor = self.predictor
        if self.record.rank is None or not isinstance(predictor, Expansion):
            return False
        return predictor.basis is not None and len(predictor.weights) == 1

    def attributes(self) -> dict[str, Any]:
        """The estimator's public fitted attributes."""
        layout, record = self.layout, self.record
        found = {
            "n_features_in": layout.width,
            "kernel_names": list(record.kernel_names),
            "weights": record.kernel_weights.copy(),
            "view_weights": dict(zip(layout.names, record.view_weights, strict=True)),
            "rank": record.rank,
            **record.chosen,
        }
        if layout.column_names is not None and layout.textual:
            found["feature_names_in"] = np.array(layout.column_names, dtype=object)
        if record.steps is not None:
            found |= {"support": record.support, "dual_coef": record.dual_coef}
            found |= {"objective": record.objective, "duality_gap": record.gap}
            found |= {"n_iter": record.steps, "converged": record.converged}
        found = {f"{name}_": value for name, value in found.items()}
        for name, values in self.predictor.attributes().items():
            found[name] = self.outcome.offset(values) if "intercept" in name else values
        return found | self.outcome.attributes()

    def read(self, X: Any, reader: str, view: str | None, allow_absent: bool) -> Sample:
        """New rows, cut into views; with `view`, as if they had that one alone."""
        layout = self.layout
        if view is not None:
            position = layout.index(view)
            sample = layout.read(X, reader, position, allow_absent)
            sample = sample.only(np.flatnonzero(layout.table_views() == position))
            refuse_empty_rows(sample.present, None, f"View {view!r}")
            return sample
        sample = layout.read(X, reader, None, allow_absent)
        if not (sample.is_plain_row or sample.present[self.always_present].all()):
            n_lacking = (~sample.present).sum(axis=1) * self.always_present
            counts = zip(layout.table_views(), n_lacking, strict=True)
            lacking = {layout.names[view]: count for view, count in counts if count}
            listed = (f"{name!r} in {n} of {len(sample)} rows" for name, n in lacking.items())
            warn(
                f"Views that every training row had are missing: {', '.join(listed)}. The other "
                "views decide these rows, whose scores and probabilities are less reliable."
            )
        return sample

    def warn_of_drift(self, sample: Sample) -> None:
        faults = {} if self.ranges is None else self.ranges.faults(sample)
        if views := [self.layout.names[view] for view in faults]:
            others = f" The same may hold of {listing(views[1:])}." * (len(views) > 1)
            fault = next(iter(faults.values()))
            warn(f"View {views[0]!r} {fault}. The predictions may be wrong.{others}")

    def scores(self, sample: Sample, resources: Resources) -> Array:
        with resources:
            return self.outcome.offset(self.predictor.scores(self.transforms(sample), resources))

    def contributions(self, sample: Sample, resources: Resources) -> Array:
        with resources:
            n_views = len(self.layout.names)
            return self.predictor.contributions(self.transforms(sample), n_views, resources)
