"""Whether the labels are classes or targets for regression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelweave._checks import listing
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError

_FEW_CLASSES = 20


def decide_task(
    labels: Any, task: str | None, block: Block, compute: Callable = lambda *values: values
) -> tuple[str, type]:
    """The task, unless it is given, and the type that the labels should have for it.

    `labels` is a series without gaps, of floats or of text. For one of Dask's, pass its `compute`.
    """
    if labels.dtype.kind != "f":
        if task == "regression":
            raise InputError(
                f"{block.source} holds the labels {listing(*compute(labels.unique()))}, but "
                "regression needs numbers. Use --task classification, or another --label-column."
            )
        return "classification", str
    size, low, high, whole = compute(
        labels.size, labels.min(), labels.max(), (labels % 1 == 0).all()
    )
    if np.isinf([low, high]).any():
        raise InputError(f"{block.source} holds infinity among its labels. Correct or remove it.")
    whole = whole and max(-low, high) < 2.0**53
    if task == "classification":
        return task, np.int64 if whole else str
    if task == "regression" or not whole:
        return "regression", np.float64
    # Whole numbers are classes if they are few, or count up from 0 or 1 and recur.
    (n_distinct,) = compute(labels.nunique())
    if n_distinct > max(size / 3, _FEW_CLASSES / 2):
        return "regression", np.float64
    from_arrays = block.columns is None and block.ids is None  # such files usually hold classes
    if from_arrays or n_distinct <= _FEW_CLASSES or (low in (0, 1) and high - low < n_distinct):
        return "classification", np.int64
    raise InputError(
        f"{block.source} has {n_distinct} different labels, from {low:g} to {high:g}. Say what "
        "they are, with --task classification or --task regression."
    )
