"""The columns of X as numbers to be tested: each once, however the views overlap."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, dense
from kernelweave._data.converters.base import TEXT
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.records import VECTOR, Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import TrainingView


@dataclass
class EncodedColumns:
    """The `views` as numbers, each without the columns that an earlier view has.

    A column that is no plain number gives several features. `table` has a row for each feature:

    - the names of its "view" and of the "feature", and its "column" in X;
    - "is_part", for a word of a text or an entry of a list, which is a marker of its own, whereas
      a category's level or a date's cycle stands for its whole column;
    - its place in the "output" of its view's encoder;
    - the "table" and "place" at which it is in `views`.
    """

    layout: Layout
    encoders: Transforms
    views: list[TrainingView]
    table: pd.DataFrame

    @classmethod
    def of(cls, layout: Layout, sample: Sample) -> Self:
        encoders = Transforms.of([None] * len(layout.names), layout)
        encoders = encoders.fitted(sample, None, np.ones(len(sample)))
        is_taken = np.zeros(layout.width, bool)
        views: list[TrainingView] = []
        parts = []
        for position, table in enumerate(encoders(sample).tables):
            name = layout.names[position]
            present = sample.present[position]
            if isinstance(table, Lookup):
                raise ValueError("Precomputed kernels have no features to choose from.")
            if table is None or not present.any():
                refuse_empty_view(name)
            origins, feature_names = encoders.origins(layout, position)
            columns = layout.positions(position)[origins]
            new = np.flatnonzero(~is_taken[columns])
            if not len(new):
                continue
            is_taken[columns] = True
            facts = {
                "view": name,
                "feature": np.array(feature_names, object)[new],
                "column": columns[new],
                "is_part": _has_parts(layout, position)[origins[new]],
                "output": new,
                "table": len(views),
                "place": np.arange(len(new)),
            }
            parts.append(pd.DataFrame(facts))
            weights = present.astype(np.float64)
            view = TrainingView(name, table, weights, np.arange(len(sample)), uses_labels=False)
            views.append(view if len(new) == len(columns) else view.screened(new))
        return cls(layout, encoders, views, pd.concat(parts, ignore_index=True))

    def values_in(self, X: Any, features: pd.DataFrame) -> Array:
        """The `features`, which are rows of `table`, in any rows. They are NaN without the view."""
        sample = self.encoders(self.layout.read(X, "the signature"))
        values = np.full((len(sample), len(features)), np.nan)
        for place, feature in enumerate(features.itertuples()):
            view = self.layout.index(feature.view)
            table = sample.tables[view]
            assert not isinstance(table, Lookup | Records)
            if table is not None:
                column = dense(table[:, [feature.output]])[:, 0]
                values[:, place] = np.where(sample.present[view], column, np.nan)
        return values


def _has_parts(layout: Layout, view: int) -> Array:
    """Which of a view's columns hold text or lists."""
    kinds = layout.view_kinds(view)
    if kinds is None:
        return np.zeros(len(layout.positions(view)), bool)
    return np.isin(kinds, [TEXT, VECTOR])
