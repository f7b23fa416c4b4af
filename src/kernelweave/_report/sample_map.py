"""A map of the samples: kernel PCA under the combined kernel."""

import numpy as np
import pandas as pd
from sklearn.decomposition import KernelPCA

from kernelweave._arrays import Array, spans
from kernelweave._estimators.fusion import KernelFusion
from kernelweave._evaluation.study import Study

_MAPPED_ROWS, _PLACED_AT_ONCE = 1000, 5000


def map_samples(study: Study, learns_weights: bool) -> tuple[pd.DataFrame, Array, Array]:
    """Every row's coordinates, the rows that made the map, and the axes' shares of variance."""
    order = np.lexsort(study.rows.targets.values.reshape(len(study.rows), -1).T)
    count = min(len(order), _MAPPED_ROWS)
    chosen = np.sort(order[np.arange(count) * len(order) // count])
    rows, params = study.rows.take(chosen, chosen), study.ours.get_params(deep=False)
    fusion = KernelFusion(weights="uniform")
    fusion.set_params(**{name: params[name] for name in fusion.get_params() if name in params})
    fusion.set_params(rank=None, **{} if learns_weights else {"weights": "uniform"})
    y = rows.targets.y  # as text, classes that are numbers are not taken for a quantity
    fusion.fit(rows.X, y.astype(str) if study.outcome.has_classes else y)
    kernel = np.asarray(fusion.transform(rows.X), np.float64)
    projection = KernelPCA(2, kernel="precomputed", random_state=0)
    points = projection.fit_transform((kernel + kernel.T) / 2)
    if count < len(order):
        parts = (np.arange(len(order))[part] for part in spans(len(order), _PLACED_AT_ONCE))
        kernels = (fusion.transform(study.rows.take(part, chosen).X) for part in parts)
        points = np.vstack(list(map(projection.transform, kernels)))
    variance = np.trace(kernel) - kernel.sum() / count
    shares = projection.eigenvalues_ / variance if variance > 0 else np.zeros(2)
    return pd.DataFrame(points, columns=["component1", "component2"]), chosen, shares
