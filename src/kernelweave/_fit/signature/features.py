"""The columns of X as numbers to be tested: each once, however the views overlap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.sample import Lookup, Sample
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import TrainingView


@dataclass
class EncodedColumns:
    """The `views` as numbers, each without the columns that an earlier view has.

    A column of categories or text gives several features. `table` has a row for each feature: the
    names of its "view" and of the "feature", its "column" in X, and the "table" and "place" at
    which it is in `views`.
    """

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
                "table": len(views),
                "place": np.arange(len(new)),
            }
            parts.append(pd.DataFrame(facts))
            weights = present.astype(np.float64)
            view = TrainingView(name, table, weights, np.arange(len(sample)), uses_labels=False)
            views.append(view if len(new) == len(columns) else view.screened(new))
        return cls(views, pd.concat(parts, ignore_index=True))
