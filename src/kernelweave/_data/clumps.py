"""An order for sampling that keeps together rows which share a rare level.

Among 5,000 customers, few of a thousand random rows share one. The sample could then not show what
the customer is worth, however plain that is in all the rows.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import CATEGORY
from kernelweave._data.identity import combined_hashes
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample

_CLUMP_ROWS = 4


def clump_priorities(
    sample: Sample, rows: Array, ranks: Array, size: int, seed: int
) -> Array | None:
    """A random number for each of these rows, which a few rows of one level share.

    It is None unless some column has too many levels for a sample of `size` to repeat them. Several
    such columns each take a share of the rows. `ranks` are those of the sample's rows.
    """
    columns = [levels for levels in _levels(sample, rows) if 2 * len(pd.unique(levels)) > size]
    if not columns:
        return None
    in_order = np.argsort(ranks[rows], kind="stable")
    turns = np.arange(len(rows)) % len(columns)
    levels = np.array(columns)[turns, in_order]
    keys = combined_hashes(turns, levels, np.full(len(rows), seed))
    # Dealt out in turn, so that a clump's rows are no more alike than the level's others.
    by_level = pd.Series(keys).groupby(keys)
    n_clumps = -(-by_level.transform("size").to_numpy() // _CLUMP_ROWS)
    priorities = np.empty(len(rows), np.uint64)
    priorities[in_order] = combined_hashes(keys, by_level.cumcount().to_numpy() % n_clumps)
    return priorities


def _levels(sample: Sample, rows: Array) -> Iterator[Array]:
    """For each column of categories, a hash of these rows' levels."""
    for table in sample.tables:
        if isinstance(table, Records):
            for (_, column), kind in zip(table.frame.items(), table.kinds, strict=True):
                if kind == CATEGORY:
                    yield pd.util.hash_pandas_object(column.iloc[rows], index=False).to_numpy()
