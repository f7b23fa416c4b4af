"""What a fit learned, as plain data apart from the estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.layout import Layout, refuse_empty_rows
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import KernelList
from kernelweave._model.drift import Ranges
from kernelweave._model.process import Process
from kernelweave._model.reach import Reach
from kernelweave._model.stream import Stream
from kernelweave._outcomes.outcome import Outcome
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import Setting
from kernelweave._transforms.stage import Transforms


class Predictor(Protocol):
    """A function of transformed rows."""

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """The score of each row in each task, as (n_rows, n_tasks)."""

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """Each view's part of the scores less `intercept_`, as (n_rows, n_views, n_tasks)."""

    def attributes(self) -> Mapping[str, object]:
        """The estimator's fitted attributes that describe it."""


@dataclass
class FitRecord:
    """What the fit chose and how it ended. Prediction needs none of it.

    `n_rows` counts the rows shown, and `mass` is their total weight. `chosen` has c and its like,
    by name. `support` and `dual_coef` are empty, and `steps` None, where nothing was solved.
    `n_fitted` counts the rows of an exact fit that could take only a sample of them.
    """

    kernel_names: list[str]
    kernel_weights: Array
    view_weights: list[float]
    n_rows: int
    mass: float
    rank: int | None = None
    chosen: dict[str, Setting] = field(default_factory=dict)
    support: Array = field(default_factory=lambda: np.arange(0))
    dual_coef: Array = field(default_factory=lambda: np.zeros((0, 0)))
    objective: float = 0.0
    gap: float = 0.0
    steps: int | None = None
    converged: bool = True
    n_fitted: int | None = None

    @classmethod
    def of(
        cls, kernels: KernelList, weights: Array, n_views: int, n_rows: int, mass: float
    ) -> Self:
        """The record of these weights, which are (n_kernels,) or have a row for each task."""
        by_view = np.atleast_2d(weights) @ kernels.view_shares(n_views)
        shares = (by_view / by_view.sum(axis=1, keepdims=True)).mean(axis=0)
        return cls(kernels.names, weights, shares.tolist(), n_rows, mass)

    def listing(self, offered: list[str]) -> Self:
        """The record with a weight of 0 for each offered kernel that screening left out.

        That keeps the list of weights as long whatever the labels.
        """
        names = list(dict.fromkeys(offered + self.kernel_names))
        weights = np.zeros((*self.kernel_weights.shape[:-1], len(names)))
        weights[..., pd.Index(names).get_indexer(self.kernel_names)] = self.kernel_weights
        return replace(self, kernel_names=names, kernel_weights=weights)


@dataclass
class Model:
    """A fitted model. Rows pass through `layout`, `transforms`, `predictor` and `outcome`.

    `always_present` marks the tables that every training row had. `stream` is the state that
    `partial_fit` goes on from. `ranges` is None in the files of earlier releases. A regression
    may have a `reach` for its intervals, and the Gaussian `process` that it is the mean of.
    """

    layout: Layout
    transforms: Transforms
    outcome: Outcome
    predictor: Predictor
    always_present: Array
    record: FitRecord
    stream: Stream | None = None
    ranges: Ranges | None = None
    reach: Reach | None = None
    process: Process | None = None

    def attributes(self) -> dict[str, object]:
        """The estimator's public fitted attributes."""
        layout = self.layout
        record = self.record
        found: dict[str, object] = {
            "n_features_in_": layout.width,
            "kernel_names_": list(record.kernel_names),
            "weights_": record.kernel_weights.copy(),
            "view_weights_": dict(zip(layout.names, record.view_weights, strict=True)),
            "rank_": record.rank,
        }
        found |= {f"{name}_": value for name, value in record.chosen.items()}
        if layout.column_names is not None and layout.textual:
            found["feature_names_in_"] = np.array(layout.column_names, dtype=object)
        if record.steps is not None:
            found |= {
                "support_": record.support,
                "dual_coef_": record.dual_coef,
                "objective_": record.objective,
                "duality_gap_": record.gap,
                "n_iter_": record.steps,
                "converged_": record.converged,
            }
        for name, value in self.predictor.attributes().items():
            found[name] = self.outcome.offset(np.asarray(value)) if "intercept" in name else value
        found.update(self.outcome.attributes())
        return found

    def read(self, X: Any, reader: str, view: str | None, allow_absent: bool) -> Sample:
        """New rows, cut into views; with `view`, as if they had that one alone."""
        layout = self.layout
        if view is None:
            sample = layout.read(X, reader, None, allow_absent)
            if not (sample.is_plain_row or sample.present[self.always_present].all()):
                self._warn_of_missing_views(sample)
            return sample
        position = layout.index(view)
        sample = layout.read(X, reader, position, allow_absent)
        sample = sample.only(np.flatnonzero(layout.table_views() == position))
        refuse_empty_rows(sample.present, None, f"View {view!r}")
        return sample

    def _warn_of_missing_views(self, sample: Sample) -> None:
        counts = {}
        for table, view in enumerate(self.layout.table_views()):
            if self.always_present[table] and not sample.present[table].all():
                counts[self.layout.names[view]] = np.count_nonzero(~sample.present[table])
        listed = [f"{name!r} in {count} of {len(sample)} rows" for name, count in counts.items()]
        warn(
            f"Views that every training row had are missing: {', '.join(listed)}. The other "
            "views decide these rows, whose scores and probabilities are less reliable."
        )

    def warn_of_drift(self, sample: Sample) -> None:
        """Warn if new rows look unlike the training rows, as in another unit."""
        faults = {} if self.ranges is None else self.ranges.faults(sample)
        if not faults:
            return
        first, *others = (self.layout.names[view] for view in faults)
        message = f"View {first!r} {next(iter(faults.values()))}. The predictions may be wrong."
        if others:
            message += f" The same may hold of {listing(others)}."
        warn(message)

    def scores(self, sample: Sample, resources: Resources) -> Array:
        with resources:
            return self.outcome.offset(self.predictor.scores(self.transforms(sample), resources))

    def contributions(self, sample: Sample, resources: Resources) -> Array:
        with resources:
            n_views = len(self.layout.names)
            return self.predictor.contributions(self.transforms(sample), n_views, resources)
