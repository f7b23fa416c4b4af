"""The stored records of a view of sample IDs, and of the matrix that they are looked up in."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from kernelweave._data.converters.base import SAMPLE_ID
from kernelweave._data.records import Records
from kernelweave._io.schema.checks import TEXT, Record, Sizes, list_of, number, optional, reals
from kernelweave._kernels.similarity import FittedSimilarity


def _holds_ids(columns: Any, sizes: Sizes) -> bool:
    if not (_is_one(columns, sizes) and isinstance(columns[0], np.ndarray)):
        return False
    ids = columns[0]
    is_column = ids.ndim == 1 and ids.dtype == object
    return is_column and all(isinstance(cell, str) for cell in ids[pd.notna(ids)])


def _is_one(items: Any, sizes: Sizes) -> bool:
    return isinstance(items, list) and len(items) == 1


def is_one_id(filler: object, sizes: Sizes) -> bool:
    return isinstance(filler, np.ndarray) and filler.shape == (1,) and isinstance(filler[0], str)


ID_RECORDS = Record(
    Records,
    {
        "columns": _holds_ids,
        "kinds": lambda kinds, _: kinds == [SAMPLE_ID],
        "labels": lambda labels, sizes: _is_one(labels, sizes) and is_hashable(labels[0]),
    },
)
FITTED_SIMILARITY = Record(
    FittedSimilarity,
    {
        "view": TEXT,
        "matrix": lambda matrix, _: isinstance(matrix, pd.DataFrame),
        "gamma": optional(number(above=0)),
        "training": list_of(TEXT, "ids"),
        "probes": reals("probes"),
        "repair": reals("ids _"),
    },
    sizes=lambda kernel, _: {"probes": 2 * len(kernel.training)},
    # Reading the matrix refuses one that is faulty.
    rules={"matrix": lambda kernel, _: len(kernel.training_rows) > 0},
)
