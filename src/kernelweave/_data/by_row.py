"""Sample weights and groups, as `fit` receives them."""

from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import check_length

_HEAVIEST = 1e15
NO_WEIGHT = "Every row has a weight of zero; at least one must be positive."


def unmasked(values: Any) -> Any:
    """The values with NaN in place of masked entries, which NumPy would read as values."""
    if not np.ma.is_masked(values):
        return values
    return values.astype(float if values.dtype.kind in "fiub" else object).filled(np.nan)


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """The weight of each row, checked."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(np.asarray(unmasked(sample_weight)), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must have one number a row: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.ndim != 1:
        raise ValueError(
            f"sample_weight must have one number a row, not the shape {weights.shape}."
        )
    check_length(weights, n_rows, "sample_weight")
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError("sample_weight must be finite and non-negative. Use 0 to leave a row out.")
    if weights.max() > _HEAVIEST or 0 < weights.max() < 1 / _HEAVIEST:
        raise ValueError(
            f"sample_weight reaches {weights.max():.3g}, but weights count as copies of a row. "
            "Divide them by their mean."
        )
    weights[weights <= weights.max() * 1e-100] = 0  # they would underflow in the solvers
    return weights


def read_groups(groups: Any, n_rows: int) -> Array | None:
    """Hashes of the groups' names, on which all the partitions of a cluster agree."""
    if groups is None:
        return None
    if np.ndim(groups) != 1:
        raise ValueError(f"groups must have one entry a row, not the shape {np.shape(groups)}.")
    codes, names = pd.factorize(np.asarray(groups))
    check_length(codes, n_rows, "groups")
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}; give every row a group.")
    suffix = ".0" if names.dtype.kind == "f" else ""  # so that 7.0 and 7 are one group
    texts = np.array([str(name).removesuffix(suffix) for name in names], object)
    return (pd.util.hash_array(texts) >> 20).astype(np.int64)[codes]


def group_codes(groups: Array | None) -> Array | None:
    """The groups numbered from 0; None if each row is a group of its own."""
    if groups is None:
        return None
    codes, names = pd.factorize(groups)
    return None if len(names) == len(groups) else codes


def refuse_one_group(groups: Array | None) -> None:
    if groups is not None and len(groups) and not np.ptp(groups):
        raise ValueError("groups puts every row in one group, so none can be held out. Omit it.")


def groups_by_size(groups: Array | None, n_rows: int) -> list[Array]:
    """The groups' rows, as one (n_groups, size) array for each size."""
    codes = np.arange(n_rows) if groups is None else groups
    sizes = np.bincount(codes)[codes]
    order = np.lexsort((np.where(sizes > 1, codes, 0), sizes))  # single rows keep their order
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
