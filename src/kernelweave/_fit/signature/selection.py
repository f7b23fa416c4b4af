"""Forward selection of columns under a ridge penalty."""

import numpy as np

from kernelweave._arrays import Array

# So heavy a penalty prefers a strong marker to one that only corrects the others, which is what
# makes panels agree between samples.
_RIDGE = 12.0
_FEW_TARGETS = 3  # with more, the penalty is lighter, so that the panel spreads over them


def forward_selection(values: Array, targets: Array, count: int) -> Array:
    """The first `count` columns of `values` that are taken to predict the `targets`, in order.

    Each step takes the column that most lowers the ridge objective, and extends a Cholesky factor
    by it.
    """
    n_rows, n_columns = values.shape
    count = min(count, n_columns)
    values = values - values.mean(axis=0)
    targets = targets - targets.mean(axis=0)
    ridge = _RIDGE * min(_FEW_TARGETS / targets.shape[1], 1)
    # Both of these are given the columns taken so far.
    covariances = values.T @ targets / n_rows
    variances = np.einsum("ij,ij->j", values, values) / n_rows + ridge

    factor = np.zeros((count, n_columns), values.dtype)
    taken: list[int] = []
    for step in range(count):
        gains = np.vecdot(covariances, covariances) / variances
        gains[taken] = -1
        best = int(gains.argmax())
        taken.append(best)
        deviation = np.sqrt(variances[best])
        products = values[:, best] @ values / n_rows - factor[:step, best] @ factor[:step]
        factor[step] = products / deviation
        covariances -= np.outer(factor[step], covariances[best] / deviation)
        variances -= factor[step] ** 2
    return np.array(taken)
