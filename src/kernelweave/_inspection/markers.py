"""The columns that set each cluster apart."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.signature.features import EncodedColumns
from kernelweave._transforms.training_view import TrainingView, as_float, column_moments


def cluster_markers(layout: Layout, sample: Sample, clusters: Array, count: int) -> pd.DataFrame:
    """For each cluster, the `count` features whose means differ most from the other rows'.

    The table has the "cluster", "view" and "feature", and the "difference" in standard deviations.
    """
    encoded = EncodedColumns.of(layout, sample)
    parts = []
    for cluster in np.unique(clusters).tolist():
        differences = [_differences(view, clusters == cluster) for view in encoded.views]
        table = encoded.table.assign(cluster=cluster, difference=np.concatenate(differences))
        largest = table["difference"].abs().nlargest(count).index
        parts.append(table.loc[largest, ["cluster", "view", "feature", "difference"]])
    return pd.concat(parts, ignore_index=True)


def _differences(view: TrainingView, is_member: Array) -> Array:
    """Each column's mean among the members less that among the rest, in standard deviations."""
    inside = np.where(is_member, view.weights, 0)
    outside = np.where(is_member, 0, view.weights)
    if not inside.any() or not outside.any():
        return np.zeros(view.width)
    inside_means, _ = column_moments(view.table, inside, as_float)
    outside_means, _ = column_moments(view.table, outside, as_float)
    _, variances = view.moments
    return (inside_means - outside_means) * reciprocal(np.sqrt(variances))
