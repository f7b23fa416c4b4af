"""The columns that set each cluster apart."""

from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, dense, reciprocal, spans
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.signature.features import EncodedColumns, tamed
from kernelweave._transforms.reference import Reference, reference_views
from kernelweave._transforms.training_view import TrainingView

_MOST_ROWS = 4000
_COLUMNS_AT_ONCE = 1000


def cluster_markers(
    layout: Layout,
    sample: Sample,
    clusters: Array,
    count: int,
    transforms: Any = None,
    reference: Any = None,
) -> pd.DataFrame:
    """For each cluster, the `count` features whose means differ most from the other rows'.

    `transforms` and `reference` are the user's. The table has the "cluster", "view" and "feature",
    and the "difference" in standard deviations of what the reference leaves.
    """
    known = reference_views(reference, layout.names)
    encoded = EncodedColumns.of(layout, sample, transforms, known)
    given = Reference.of(layout, sample, known)
    names = np.unique(clusters)
    members = clusters[:, None] == names
    differences = np.hstack([_differences(view, members, given) for view in encoded.views])
    parts = []
    for cluster, own in zip(names.tolist(), differences, strict=True):
        table = encoded.table.assign(cluster=cluster, difference=own)
        largest = table["difference"].abs().nlargest(count).index
        parts.append(table.loc[largest, ["cluster", "view", "feature", "difference"]])
    return pd.concat(parts, ignore_index=True)


def _differences(view: TrainingView, members: Array, reference: Reference) -> Array:
    """Each column's mean in each cluster less that of the rest, as (n_clusters, n_columns)."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(view.weights))[:_MOST_ROWS]
    reference = reference.take(rows)
    members = reference.residuals(members[rows])
    contrasts = members * reciprocal((members**2).sum(axis=0))
    table = view.filled(view.table[rows])
    parts = []
    for columns in spans(view.width, _COLUMNS_AT_ONCE):
        left = reference.residuals(tamed(dense(table[:, columns])))
        parts.append(contrasts.T @ left * reciprocal(left.std(axis=0)))
    return np.hstack(parts)
