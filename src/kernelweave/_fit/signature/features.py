"""The columns of X as numbers to be tested: each once, however the views overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, dense
from kernelweave._checks import warn
from kernelweave._data.converters.base import IMAGE, NUMBER, SAMPLE_ID, TEXT, VECTOR
from kernelweave._data.converters.sample_ids import SampleId
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.leaks.identifiers import find_identifiers
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._fit.signature.dependence import label_columns
from kernelweave._kernels.specification import by_view
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import TrainingView

WHOLE_VIEW = -1  # the column of a feature that a transformer makes from all of its view


@dataclass
class EncodedColumns:
    """The `views` as numbers, each without the columns that the reference or an earlier view has.

    A column that is no plain number gives several features. `table` has a row for each feature:

    - the names of its "view" and of the "feature", and its "column" in X;
    - "is_part", for a word of a text, an entry of a list or a transformer's own output, which is a
      marker of its own;
    - "is_level", for a category's level or a date's cycle, which stands for its whole column;
    - its place in the "output" of its view's transformer;
    - the "table" and "place" at which it is in `views`.
    """

    layout: Layout
    transforms: Transforms
    views: list[TrainingView]
    table: pd.DataFrame

    @classmethod
    def of(
        cls, layout: Layout, sample: Sample, transforms: Any = None, known: Sequence[int] = ()
    ) -> Self:
        """`transforms` is the user's, and `known` has the positions of the reference's views."""
        if any(isinstance(table, Lookup) for table in sample.tables):
            raise ValueError("Precomputed kernels have no features to choose from.")
        layout = _with_ids_as_cells(layout, sample, transforms)
        steps = _fitted_without_labels(transforms, layout, sample)
        is_taken = np.zeros(layout.width, bool)
        for position in known:
            is_taken[layout.positions(position)] = True
        views: list[TrainingView] = []
        parts = []
        for position, table in enumerate(steps(sample).tables):
            name = layout.names[position]
            if position in known or name in layout.cells:
                continue
            present = sample.present[position]
            if table is None or not present.any():
                refuse_empty_view(name)
            assert not isinstance(table, Lookup | Records)
            features = _features(steps, layout, position, table.shape[1])
            columns = features["column"].to_numpy()
            new = np.flatnonzero((columns == WHOLE_VIEW) | ~is_taken[columns])
            if not len(new):
                continue
            is_taken[columns[columns != WHOLE_VIEW]] = True
            places = {"output": new, "table": len(views), "place": np.arange(len(new))}
            parts.append(features.iloc[new].assign(view=name, **places))
            weights = present.astype(np.float64)
            view = TrainingView(name, table, weights, np.arange(len(sample)), uses_labels=False)
            views.append(view if len(new) == len(columns) else view.screened(new))
        if not (parts or known):
            raise ValueError("Views of sample IDs or of raw cells have no features to choose from.")
        if not parts:
            raise ValueError("The reference has every column, so none is left to be a marker.")
        return cls(layout, steps, views, pd.concat(parts, ignore_index=True))

    def read(self, X: Any) -> Sample:
        """Any rows, transformed as the training rows were."""
        return self.transforms(self.layout.read(X, "the signature"))

    def values_in(self, sample: Sample, features: pd.DataFrame) -> Array:
        """The `features`, which are rows of `table`, in rows from `read`. Gaps are NaN."""
        values = np.full((len(sample), len(features)), np.nan)
        for name, places in features.groupby("view").indices.items():
            view = self.layout.index(name)
            table = sample.tables[view]
            assert not isinstance(table, Lookup | Records)
            if table is not None:
                columns = dense(table[:, features["output"].to_numpy()[places]])
                values[:, places] = np.where(sample.present[view, :, None], columns, np.nan)
        return values

    def values(self, features: pd.DataFrame) -> Array:
        """The same in the training rows."""
        values = np.empty((len(self.views[0].weights), len(features)))
        for position, places in features.groupby("table").indices.items():
            view = self.views[position]
            columns = dense(view.table[:, features["place"].to_numpy()[places]])
            values[:, places] = np.where(view.weights[:, None] > 0, columns, np.nan)
        return values

    def columns_of(self, features: pd.DataFrame) -> dict[str, Array]:
        """For each view that has some of the `features`, the positions in X that they come from."""
        columns = {}
        for position, name in enumerate(self.layout.names):
            own = np.unique(features.loc[features["view"] == name, "column"])
            if len(own):
                columns[name] = self.layout.positions(position) if WHOLE_VIEW in own else own
        return columns


def as_tested(layout: Layout, sample: Sample, X: Any, targets: Targets) -> Sample:
    """The `sample` that the layout cut from X, with any counts as markers are sought among them."""
    if not layout.counts:
        return sample
    return layout.with_sized_shares(X, sample, list(label_columns(targets).T))


def tamed(values: Array) -> Array:
    """The columns with wild values pulled in, and any NaN kept.

    A value is wild if it lies further beyond the middle 90% of its column than those are wide,
    which for a normal column is five standard deviations from the mean.
    """
    low, high = pd.DataFrame(values).quantile([0.05, 0.95]).to_numpy()
    reach = np.where(high > low, high - low, np.inf)
    return np.clip(values, low - reach, high + reach)


def _with_ids_as_cells(layout: Layout, sample: Sample, transforms: Any) -> Layout:
    """A view of nothing but sample IDs is meant for a `Similarity`, and has no markers."""
    cells = dict(layout.cells)
    steps = by_view("transforms", transforms, layout, None)
    for view, (name, table) in enumerate(zip(layout.names, sample.tables, strict=True)):
        converters = layout.view_converters(name)
        if len(converters) > 1 or name in cells:
            continue
        column = table.frame if isinstance(table, Records) else pd.DataFrame(dense(table))
        column = column.set_axis(layout.feature_names(view), axis=1)
        is_read_as_ids = converters[0].kind == SAMPLE_ID
        if is_read_as_ids or (steps[view] is None and find_identifiers(column, converters)):
            warn(f"View {name!r} only identifies the rows, so markers are sought in the others.")
            cells[name] = SampleId()
    return layout if cells == layout.cells else replace(layout, cells=cells)


def _fitted_without_labels(transforms: Any, layout: Layout, sample: Sample) -> Transforms:
    """The user's transformers, but for those that need the labels: no test of theirs would hold."""
    given = Transforms.of(by_view("transforms", transforms, layout, None), layout)
    defaults = Transforms.of([None] * len(layout.names), layout)
    weights = np.ones(len(sample))
    steps = list(given.steps)
    for view in np.flatnonzero(given.uses_labels):
        alone = Sample([sample.tables[view]], sample.present[[view]])
        try:
            Transforms([steps[view]]).fitted(alone, None, weights)
        except (TypeError, ValueError, AttributeError, IndexError):
            warn(
                f"The transformer of view {layout.names[view]!r} cannot be fitted without the "
                "labels, so markers are sought among that view's own columns."
            )
            steps[view] = defaults.steps[view]
    return Transforms(steps).fitted(sample, None, weights)


def _features(transforms: Transforms, layout: Layout, view: int, width: int) -> pd.DataFrame:
    """The "feature", "column", "is_part" and "is_level" of each output of a view's transformer."""
    step = transforms.steps[view]
    positions = layout.positions(view)
    kinds = np.array(layout.view_kinds(view) or [NUMBER] * len(positions))
    if step is None or isinstance(step, Encoding):
        origins, names = transforms.origins(layout, view)
        is_part = np.isin(kinds, [TEXT, VECTOR, IMAGE])[origins]
        is_level = ~is_part & (kinds[origins] != NUMBER)
        columns = positions[origins]
    else:
        inputs = layout.feature_names(view)
        names = _output_names(step, inputs, width)
        by_name = dict(zip(inputs, positions.tolist(), strict=True))
        columns = np.array([by_name.get(name, WHOLE_VIEW) for name in names])
        is_part = columns == WHOLE_VIEW
        is_level = np.zeros(width, bool)
    facts = {"feature": names, "column": columns, "is_part": is_part, "is_level": is_level}
    return pd.DataFrame(facts)


def _output_names(step: BaseEstimator, inputs: list[str], width: int) -> list[str]:
    """What a transformer calls its outputs. If it does not say, and has as many, its inputs."""
    try:
        saw_names = hasattr(step, "feature_names_in_")
        names = list(step.get_feature_names_out(None if saw_names else inputs))
    except (AttributeError, TypeError, ValueError):
        names = []
    if len(names) == width:
        return [str(name) for name in names]
    if len(inputs) == width:
        return inputs
    return [f"{type(step).__name__.lower()}{place}" for place in range(width)]
