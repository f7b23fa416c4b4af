"""The columns that set each cluster apart."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.panel import feature_views
from kernelweave._transforms.training_view import as_float, column_moments


def cluster_markers(layout: Layout, sample: Sample, clusters: Array, count: int) -> pd.DataFrame:
    """For each cluster, the `count` columns whose means differ most from the other rows'. The
    `difference` is in the column's standard deviations.
    """
    (views, features), found = feature_views(layout, sample), {}
    for cluster in np.unique(clusters).tolist():
        differences = []
        for view in views:
            inside, outside = (view.weights * (side == (clusters == cluster)) for side in (1, 0))
            means = [column_moments(view.table, rows, as_float)[0] for rows in (inside, outside)]
            is_known = inside.any() and outside.any()
            differences.append(
                (means[0] - means[1]) * reciprocal(view.moments[1] ** 0.5) * is_known
            )
        table = features[["view", "feature"]].assign(difference=np.concatenate(differences))
        found[cluster] = table.loc[table["difference"].abs().nlargest(count).index]
    return pd.concat(found, names=["cluster", None]).reset_index(0).reset_index(drop=True)
