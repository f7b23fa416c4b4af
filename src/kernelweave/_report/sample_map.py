"""A map of the samples: kernel PCA under the combined kernel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.decomposition import KernelPCA

from kernelweave._arrays import Array, spans
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.fusion import KernelFusion
from kernelweave._evaluation.rows import Rows
from kernelweave._outcomes.reporters.reporter import Scorer

_MAPPED_ROWS = 1000
_PLACED_AT_ONCE = 5000


@dataclass
class SampleMap:
    """Every sample's ID, label and coordinates, in a `table`.

    The axes were found from the `shown` rows, and have these `shares` of their variance.
    """

    table: pd.DataFrame
    shown: Array
    shares: Array

    @property
    def points(self) -> Array:
        return self.table[["component1", "component2"]].to_numpy()


def map_samples(
    estimator: Estimator, rows: Rows, scorer: Scorer, *, learns_weights: bool
) -> SampleMap:
    """Map the rows with the estimator's kernels, at learned or at equal weights."""
    shown = _spread_over_labels(rows.targets.values)
    mapped = rows.take(shown, training=shown)
    fusion = _fusion_like(estimator, learns_weights)
    fusion.fit(mapped.X, scorer.unambiguous_labels(mapped.targets.values))
    kernel = np.asarray(fusion.transform(mapped.X), np.float64)
    projection = KernelPCA(n_components=2, kernel="precomputed", random_state=0)
    points = projection.fit_transform((kernel + kernel.T) / 2)
    if len(shown) < len(rows):
        parts = []
        for span in spans(len(rows), _PLACED_AT_ONCE):
            part = rows.take(np.arange(span.start, span.stop), training=shown)
            parts.append(projection.transform(fusion.transform(part.X)))
        points = np.vstack(parts)

    variance = np.trace(kernel) - kernel.sum() / len(shown)
    shares = projection.eigenvalues_ / variance if variance > 0 else np.zeros(2)
    table = pd.DataFrame({"sample": rows.ids} | scorer.label_columns(rows.targets.values))
    table[["component1", "component2"]] = points
    return SampleMap(table, shown, shares)


def _spread_over_labels(values: Array) -> Array:
    """The rows to map: at equal steps in the order of their labels, so each label has its share."""
    order = np.lexsort(values.reshape(len(values), -1).T)
    count = min(len(order), _MAPPED_ROWS)
    return np.sort(order[np.arange(count) * len(order) // count])


def _fusion_like(estimator: Estimator, learns_weights: bool) -> KernelFusion:
    fusion = KernelFusion(weights="uniform")
    given = estimator.get_params(deep=False)
    settings = {name: given[name] for name in fusion.get_params() if name in given}
    settings["rank"] = None
    if not learns_weights:
        settings["weights"] = "uniform"
    return fusion.set_params(**settings)
