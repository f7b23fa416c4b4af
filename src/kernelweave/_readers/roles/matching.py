"""Matching the rows of several files, by ID or else by position."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table
from kernelweave._checks import listing
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import MOST_CELLS, InputError, check_size
from kernelweave._readers.roles.sheet import Sheet

_PROBED_COLUMNS = 5


def find_rows(
    views: list[Block], others: list[Block], by_position: bool
) -> tuple[pd.Index | None, list[Array]]:
    """The samples' IDs, and each sample's row in each block, or -1 where it has none."""
    blocks = views + others
    with_ids = [block for block in blocks if block.ids is not None and not block.numbered]
    if by_position or not with_ids:
        rows = _by_position(blocks)
        ids = next((block.ids for block in blocks if block.ids is not None), None)
        return (ids if ids is not None and len(ids) == len(rows[0]) else None), rows
    for block in blocks:
        if block.ids is None:
            raise InputError(
                f"{with_ids[0].source} has sample IDs ({listing(_ids(with_ids[0]), 3)}), but "
                f"{block.source} shows none. Add them there, or name their column with "
                "--id-column; if every file lists the samples in one order, use --by-position."
            )
    ids = _ids(views[0]).append([_ids(view) for view in views[1:]]).unique()
    for block in blocks:
        _check_overlap(block, [other for other in blocks if other is not block])
    return ids, [_ids(block).get_indexer(ids) for block in blocks]


def refuse_unnoticed_ids(sheets: list[Sheet]) -> None:
    """Tables that will be matched by position must not list the same keys in different orders."""
    plain = [s for s in sheets if s.named and s.ids is None and s.options.id_column is None]
    for sheet, other in permutations(plain, 2):
        for position, name in enumerate(sheet.header[:_PROBED_COLUMNS]):
            if name and name in other.header:
                own, theirs = sheet.text(position), other.text(other.header.index(name))
                if own != theirs and len(set(own)) == len(own) and sorted(own) == sorted(theirs):
                    raise InputError(
                        f"{sheet.source} and {other.source} list the same values of {name!r} in "
                        f"different orders. Use --id-column {name!r} if these are sample IDs, or "
                        "--by-position if the rows already correspond."
                    )


def _ids(block: Block) -> pd.Index:
    assert block.ids is not None
    return block.ids


def _check_overlap(block: Block, others: list[Block]) -> None:
    own = _ids(block)
    for other in others:
        theirs = _ids(other)
        if own is theirs or own.equals(theirs):
            continue
        if block.numbered and len(own) == len(theirs) and 0 < own.isin(theirs).mean() < 1:
            raise InputError(
                f"{block.source} only numbers its rows, and {other.source} has as many, but with "
                f"other IDs ({listing(theirs.difference(own), 3)}). Give both the same IDs, or "
                "use --by-position if they list the samples in one order."
            )
        unmatched = {id_outline(name): name for name in theirs.difference(own)}
        for name in own.difference(theirs):
            if id_outline(name) in unmatched:
                raise InputError(
                    f"{block.source} has the sample ID {name!r}, and {other.source} has "
                    f"{unmatched[id_outline(name)]!r}. IDs are matched as text: write them alike, "
                    "or use --by-position if every file lists the samples in one order."
                )
    if others and not any(own.isin(_ids(other)).any() for other in others):
        raise InputError(
            f"{block.source} shares no sample ID with {others[0].source}: the one has "
            f"{listing(own, 3)}, the other {listing(_ids(others[0]), 3)}. Check the files, or use "
            "--id-column to name the IDs, or --samples-in columns if they run along the top."
        )


def id_outline(name: str) -> str:
    """What is left of an ID after a spreadsheet or R has tidied it."""
    name = re.sub(r"^x(?=\d)|\.0$", "", name.casefold())
    return re.sub(r"[\W_]+", "-", name).lstrip("0")


def _by_position(blocks: list[Block]) -> list[Array]:
    slots = [np.arange(len(block)) if block.slots is None else block.slots for block in blocks]
    # An empty row is a sample without values if only that makes the files equally long.
    spaced = len({own[-1] for own in slots}) == 1
    if len({len(block) for block in blocks}) == 1:
        for block, own in zip(blocks, slots, strict=True):
            if spaced and not np.array_equal(own, slots[0]):
                raise InputError(
                    f"{blocks[0].source} and {block.source} have empty rows in different places, "
                    "and no sample IDs. Delete those rows, or write NA in them."
                )
        return [np.arange(len(block)) for block in blocks]
    if spaced:
        return [pd.Index(own).get_indexer(np.arange(own[-1] + 1)) for own in slots]
    counts = ", ".join(dict.fromkeys(f"{block.source} has {len(block)}" for block in blocks))
    raise InputError(
        f"Without sample IDs, rows are matched by position, but their numbers differ: {counts}. "
        "Add IDs; or use --header NAME=yes or no if a first row was misjudged, or --samples-in "
        "NAME=columns. NAME is a view's name, or labels."
    )


def take_rows(block: Block, rows: Array) -> Table:
    """A view's rows in the given order, with NaN for those numbered -1."""
    values = block.values
    if np.array_equal(rows, np.arange(len(block))):
        return values
    if (rows >= 0).all():
        return values[rows]
    gap = np.full((1, values.shape[1]), np.nan, np.float32)
    if not sparse.issparse(values):
        return np.vstack([values, gap])[rows]
    check_size(block.source, (rows < 0).sum() * gap.size, MOST_CELLS, "missing cells")
    return sparse.vstack([values, sparse.csr_array(gap)], format="csr")[rows % (len(block) + 1)]


def take_entries(block: Block, rows: Array) -> Array:
    """An annotation's entries in the given order, missing for those numbered -1."""
    if (rows >= 0).all():
        return block.values[rows]
    numeric = block.values.dtype.kind in "fiu"
    return np.append(block.values.astype(float if numeric else object), np.nan)[rows]
