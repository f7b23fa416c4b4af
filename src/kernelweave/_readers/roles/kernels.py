"""Tables that are precomputed kernels."""

import numpy as np

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing
from kernelweave._data.ids import normalized_id
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.guesses.header import counts_up


def has_ids_on_both_sides(view: Block) -> bool:
    if view.ids is None or view.numbered or view.columns is None:
        return False
    # R rewrites the IDs along the top, and also names plain columns X1, X2, ...
    is_square = len(view.ids) == len(view.columns) and not counts_up(list(view.ids))
    fold = normalized_id if is_square else str.casefold
    down, across = (set(map(fold, side)) for side in (view.ids, view.columns))
    # Numbered samples and numbered features overlap by chance.
    shared = [name for name in down & across if not name.isdigit()]
    return down == across or 2 * len(shared) > min(len(down), len(across))


def square_kernel(view: Block, table: Table, rows: Array) -> Array:
    """A kernel's columns in the order of its rows, with NaN for samples that it lacks."""
    positions = np.arange(len(view))
    if view.ids is not None and view.columns is not None and not view.numbered:
        found = {normalized_id(name): k for k, name in enumerate(view.columns)}
        found |= {name: k for k, name in enumerate(view.columns)}
        positions = np.array([found.get(n, found.get(normalized_id(n), -1)) for n in view.ids])
        positions[~np.isin(np.arange(len(view)), rows)] = 0  # rows left out need no column
        if (positions < 0).any():
            raise InputError(
                f"{view.source} has no column for {listing(view.ids[positions < 0])}. "
                "A kernel lists the same sample IDs along the top and down the side."
            )
    elif view.values.shape[1] != len(view):
        raise InputError(f"{view.source} is {view.values.shape}, but a kernel is square.")
    return np.where(rows < 0, np.nan, dense(table)[:, positions[rows]])
