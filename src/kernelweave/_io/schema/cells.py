"""The stored records of a view of sample IDs, and of the matrix that they are looked up in."""

import numpy as np
import pandas as pd

from kernelweave._data.converters.base import SAMPLE_ID
from kernelweave._data.records import Records
from kernelweave._io.schema.checks import TEXT, Record, Sizes, list_of, number, optional, reals
from kernelweave._kernels.similarity import FittedSimilarity


def _holds_ids(frame: object, sizes: Sizes) -> bool:
    if not (isinstance(frame, pd.DataFrame) and frame.shape[1] == 1):
        return False
    return all(isinstance(cell, str) for cell in frame.iloc[:, 0].dropna())


def is_one_id(filler: object, sizes: Sizes) -> bool:
    return isinstance(filler, np.ndarray) and filler.shape == (1,) and isinstance(filler[0], str)


ID_RECORDS = Record(Records, {"frame": _holds_ids, "kinds": lambda kinds, _: kinds == [SAMPLE_ID]})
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
