"""The first rows that a process predicts do without numba, which takes half a second to load.

Results differ from those of the compiled loops by rounding alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._runtime import compiled

_MOST_BYTES = 64 * 10**6  # of scaled centres, beyond which NumPy would lose what it saves
_rows_left = 8  # a race between threads can only let a few more through
_IN_NUMPY = ContextVar("in_numpy", default=False)
in_numpy = _IN_NUMPY.get


def is_cold() -> bool:
    return _rows_left > 0 and "tiles" not in vars(compiled)


@contextmanager
def sparing_numba(n_rows: int, n_bytes: int) -> Iterator[None]:
    """Within this, `in_numpy()` holds if the rows are among the first and the model is small."""
    global _rows_left
    _rows_left -= n_rows
    token = _IN_NUMPY.set(_rows_left >= 0 and n_bytes <= _MOST_BYTES)
    try:
        yield
    finally:
        _IN_NUMPY.reset(token)


def add_column_terms(out: Array, left: Array, right_by_column: Array, term: str) -> None:
    """As the compiled routine, for a term given by its name."""
    for x, z in zip(left.T[:, :, None], right_by_column, strict=True):
        if term == "MANHATTAN":
            out += np.abs(x - z)
        else:
            out += np.minimum(x, z) if term == "MINIMUM" else (x - z) ** 2 * reciprocal(x + z)


def interpolated(table: Array, knots: Array, levels: Array) -> Array:
    """What the compiled `interpolate_columns` leaves in the table."""
    counts, columns = np.zeros(table.shape, np.int32), np.arange(len(knots))
    for knot in np.ascontiguousarray(knots.T):
        counts += knot <= table
    low, high = (columns, np.maximum(counts - 1, 0)), (columns, counts.clip(max=knots.shape[1] - 1))
    shares = (table - knots[low]) * reciprocal(knots[high] - knots[low])
    return levels[low] + shares * (levels[high] - levels[low])
