"""Class labels and class weights, as a classifier receives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from kernelweave._arrays import Array
from kernelweave._checks import check_length, check_number, listing
from kernelweave._data.by_row import unmasked
from kernelweave._outcomes.outcome import MIXED_LABELS, refuse_records


def read_labels(y: Any, n_rows: int) -> Array:
    """The user's y as a checked array of one label for each row."""
    labels = _as_column(y)
    check_length(labels, n_rows, "y")
    if labels.dtype.kind in "fO":
        gaps = pd.isna(labels)
        if gaps.any():
            raise ValueError(
                f"y has no label (NaN) in row {gaps.argmax()}. Drop the rows without one."
            )
    if labels.dtype.kind == "f":
        are_whole = np.isfinite(labels).all() and (labels == np.round(labels)).all()
        if not are_whole:
            raise ValueError(
                "Unknown label type: y is continuous or holds infinity, where a classifier needs "
                "classes. For numbers, use MKLRegressor."
            )
    if labels.dtype == object:
        content = pd.api.types.infer_dtype(labels)
        if content.startswith(("integer", "floating", "mixed-integer-float", "boolean")):
            return read_labels(np.array(labels.tolist()), n_rows)
        if content.startswith("mixed"):
            raise ValueError(MIXED_LABELS)
    native = labels.dtype.newbyteorder("=")  # pandas counts no other order of bytes
    return labels.astype(native, copy=False)


def _as_column(y: Any) -> Array:
    refuse_records(y)
    if sparse.issparse(y):
        raise ValueError("y must be one label for each row, not a sparse matrix.")
    y = y.to_numpy() if isinstance(y, pd.Series) else unmasked(y)
    if isinstance(y, list | tuple) and "mixed" in pd.api.types.infer_dtype(y, skipna=False):
        y = np.array(y, dtype=object)  # NumPy would turn a NaN among strings into the class "nan"
    if isinstance(y, np.ndarray) and y.dtype.kind == "T":
        y = y.astype(object)
    return column_or_1d(y, warn=True)


def class_factors(class_weight: Any, labels: Array, totals: Array) -> Array:
    """What `class_weight` multiplies each class's rows by, given the classes' total weights."""
    if class_weight is None:
        return np.ones(len(labels))
    if isinstance(class_weight, str) and class_weight == "balanced":
        mean_total = totals.sum() / np.count_nonzero(totals)
        return mean_total / np.where(totals > 0, totals, 1)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    known = labels.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class; but a stray name beside an unnamed class is a misspelling.
    if unknown and any(label not in class_weight for label in known):
        raise ValueError(
            f"class_weight names {listing(unknown)}, but the classes are {listing(known, 20)}."
        )
    for label, factor in class_weight.items():
        check_number(f"class_weight[{label!r}]", factor, at_least=0)
    return np.array([class_weight.get(label, 1.0) for label in known], np.float64)
