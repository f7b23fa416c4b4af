"""Labels, targets, weights and groups as `fit` receives them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from kernelweave._arrays import Array
from kernelweave._checks import check_number, listing
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.low_rank.shards import Shard, Shards

_HEAVIEST = 1e15


@dataclass
class Training:
    """The rows to learn from. `rows` holds their positions in the caller's data.

    With Dask input they are only a pool, class weights included. `shards` then has all the rows,
    and `extent` their number as given and their total weight.
    """

    layout: Layout
    sample: Sample
    y: Any
    weights: Array
    groups: Array | None
    rows: Array
    shards: Shards[Shard] | None = None
    extent: tuple[int, float] | None = None

    def without_weightless(self) -> "Training":
        if self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        if not len(kept):
            raise ValueError("Every row has a weight of zero; at least one must be positive.")
        y, groups = (None if values is None else values[kept] for values in (self.y, self.groups))
        return Training(
            self.layout, self.sample.take(kept), y, self.weights[kept], groups, self.rows[kept]
        )


def check_length(values: Array, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {len(values)} entries, but X has {n_rows} rows; the numbers of samples "
            "are inconsistent."
        )


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(np.asarray(_unmasked(sample_weight)), np.float64)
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
    return weights * (weights > weights.max() * 1e-100)  # any less would underflow in the solvers


def _unmasked(values: Any) -> Any:
    """NaN in place of masked entries, which NumPy's conversions would read as values."""
    if not np.ma.is_masked(values):
        return values
    return values.astype(float if values.dtype.kind in "fiub" else object).filled(np.nan)


def read_groups(groups: Any, n_rows: int) -> Array | None:
    if groups is None:
        return None
    codes, names = group_codes(groups, n_rows)
    refuse_one_group(names)
    return None if len(names) == n_rows else codes


def group_codes(groups: Any, n_rows: int) -> tuple[Array, Array]:
    """Each row's position among the groups' names, and those names."""
    if np.ndim(groups) != 1:
        raise ValueError(f"groups must have one entry a row, not the shape {np.shape(groups)}.")
    codes, names = pd.factorize(np.asarray(groups))
    check_length(codes, n_rows, "groups")
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}; give every row a group.")
    return codes, names


def refuse_one_group(names: Array) -> None:
    if len(names) == 1:
        raise ValueError("groups puts every row in one group, so none can be held out. Omit it.")


def read_targets(y: Any, n_rows: int) -> Array:
    try:
        y = check_array(_unmasked(y), ensure_2d=False, dtype=np.float64, input_name="y")
    except ValueError as error:
        raise ValueError(f"Cannot use y as numeric targets: {error}") from None
    check_length(y, n_rows, "y")
    if np.abs(y).max() > 1e25:
        raise ValueError("y is on too large a scale. Divide it by a power of ten.")
    return y


def read_labels(y: Any, n_rows: int) -> Array:
    if sparse.issparse(y):
        raise ValueError("y must be one label for each row, not a sparse matrix.")
    y = y.to_numpy() if isinstance(y, pd.Series) else _unmasked(y)
    if isinstance(y, list | tuple) and pd.api.types.infer_dtype(y, skipna=False).startswith(
        "mixed"
    ):
        y = np.array(y, dtype=object)  # NumPy would turn a NaN among strings into the class "nan"
    if isinstance(y, np.ndarray) and y.dtype.kind == "T":
        y = y.astype(object)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        y = column_or_1d(y, warn=True)
    check_length(y, n_rows, "y")
    if y.dtype.kind in "fO" and (gaps := pd.isna(y)).any():
        raise ValueError(f"y has no label (NaN) in row {gaps.argmax()}. Drop the rows without one.")
    if y.dtype.kind == "f" and not (np.isfinite(y).all() and (y == np.round(y)).all()):
        raise ValueError(
            "Unknown label type: y is continuous or holds infinity, where a classifier needs "
            "classes. For numbers, use MKLRegressor."
        )
    if y.dtype == object and (kind := pd.api.types.infer_dtype(y)) != "string":
        if kind.startswith("mixed") and kind != "mixed-integer-float":
            raise ValueError(
                "Unknown label type: y mixes text and other values. Use y.astype(str)."
            )
        return (
            read_labels(np.array(y.tolist()), n_rows)
            if kind.startswith(("integer", "f", "m", "bo"))
            else y
        )
    return y


def class_factors(class_weight: Any, labels: Array, weights: Array) -> Array:
    """What class_weight multiplies each row's weight by."""
    classes, codes = np.unique(labels, return_inverse=True)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights)
        return (totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1))[codes]
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    known = classes.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class; but a stray name beside an unnamed class is a misspelling.
    if unknown and any(label not in class_weight for label in known):
        raise ValueError(
            f"class_weight names {listing(unknown)}, but the classes are {listing(known, 20)}."
        )
    for label, factor in class_weight.items():
        check_number(f"class_weight[{label!r}]", factor, at_least=0)
    return np.array([class_weight.get(label, 1.0) for label in known], np.float64)[codes]


def encode_classes(labels: Array) -> tuple[Array, Array]:
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class ({listing(classes)}) among its rows of nonzero weight, and a "
            "classifier needs at least two. For novelty detection, use MKLOneClass."
        )
    if len(labels) > 20 and len(classes) > len(labels) / 2:
        warnings.warn(
            f"y has {len(classes)} unique classes in {len(labels)} rows. Is it a sample ID, or a "
            "regression target?",
            stacklevel=4,
        )
    return classes, codes


def read_strengths(
    name: str, value: Any, automatic: list[float], above: float = 0.0
) -> list[float]:
    """The values of c or C to try, ascending. Those of a list that are not above `above` go."""
    if isinstance(value, str) and value == "auto":
        return automatic
    values = list(value) if isinstance(value, list | tuple | range) or np.ndim(value) else [value]
    for number in values:
        check_number(name, number, above=-np.inf if above and len(values) == 1 else 0)
    if not (kept := sorted({float(number) for number in values if number > above})):
        reason = (
            ": up to 1, the margin prior is met by a model that learns nothing" if above else ""
        )
        raise ValueError(f"{name} must be greater than {above:g}{reason}. Got {name}={value!r}.")
    return kept
