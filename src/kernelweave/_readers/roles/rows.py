"""Which rows of different files are the same sample."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.ids import find_respelled_id, match_ids, pair_ids, shares_no_id
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.roles.sheet import Sheet

_SAMPLED_COLUMNS = 5


def find_rows(
    views: list[Block], others: list[Block], matching: str
) -> tuple[pd.Index | None, list[Array]]:
    """The samples' IDs, and each sample's row in each block, or -1 where it has none.

    `matching` is "position", "exact", or "loose" to match IDs that are spelled differently.
    """
    blocks = views + others
    indexes = [block.ids for block in blocks if block.ids is not None]
    named = [(b.source, b.ids) for b in blocks if b.ids is not None and not b.numbered]
    if matching == "position" or not named:
        rows = _by_position(blocks)
        return (indexes[0] if indexes and len(indexes[0]) == len(rows[0]) else None), rows
    for block in blocks:
        if block.ids is None:
            raise InputError(
                f"{named[0][0]} has sample IDs ({listing(named[0][1], 3)}), but "
                f"{block.source} shows none. Add them there, or name their column with "
                "--id-column; if every file lists the samples in one order, use --by-position."
            )
    repeating = [(source, ids) for source, ids in named if not ids.is_unique]
    if repeating:
        source, ids = repeating[0]
        if not all(ids.equals(other) for other in indexes):
            raise InputError(
                f"{source} repeats the sample ID {ids[ids.duplicated()][0]!r}, so its rows cannot "
                "be matched with the other files'. List the same records in one order in each."
            )
        return ids, [np.arange(len(ids))] * len(blocks)
    matched = _by_id(blocks, _respelled(blocks, indexes) if matching == "loose" else indexes)
    matched = matched[(matched.iloc[:, : len(views)] >= 0).any(axis=1)]  # samples that a view has
    return matched.index, list(matched.to_numpy().T)


def refuse_unnoticed_ids(sheets: list[Sheet]) -> None:
    """Tables that will be matched by position must not list the same keys in different orders."""
    plain = [s for s in sheets if s.has_header and s.ids is None and s.options.id_column is None]
    for sheet, other in permutations(plain, 2):
        for position, name in enumerate(sheet.header[:_SAMPLED_COLUMNS]):
            if name and name in other.header:
                keys = sheet.text(position)
                theirs = other.text(other.header.index(name))
                is_reordered = keys != theirs and sorted(keys) == sorted(theirs)
                if is_reordered and len(set(keys)) == len(keys):
                    raise InputError(
                        f"{sheet.source} and {other.source} list the same values of {name!r} in "
                        f"different orders. Use {sheet.flag_for('id-column', position)} if these "
                        "are sample IDs, or --by-position if the rows already correspond."
                    )


def _respelled(blocks: list[Block], indexes: list[pd.Index]) -> list[pd.Index]:
    """The IDs, each in the shortest spelling that any block has for it."""
    indexes = list(indexes)
    known: set[str] = set()
    for k in np.argsort([ids.str.len().to_numpy().mean() for ids in indexes], kind="stable"):
        pairs = pd.DataFrame(pair_ids(indexes[k], known), columns=["own", "known"])
        unclear = pairs[pairs["own"].duplicated(False) | pairs["known"].duplicated(False)]
        if len(unclear):
            shown = "; ".join(f"{own!r} with {other!r}" for own, other in unclear.to_numpy()[:4])
            raise InputError(
                f"--match-ids cannot pair the IDs of {blocks[k].source} one to one: it finds "
                f"{shown}. Keep one row for each sample."
            )
        spellings = dict(pairs.to_numpy().tolist())
        indexes[k] = pd.Index([spellings.get(name, name) for name in indexes[k]], dtype=object)
        known.update(indexes[k])
    return indexes


def _by_id(blocks: list[Block], indexes: list[pd.Index]) -> pd.DataFrame:
    for (block, ids), (other, other_ids) in permutations(zip(blocks, indexes, strict=True), 2):
        if block.numbered and len(ids) == len(other_ids) and 0 < ids.isin(other_ids).mean() < 1:
            raise InputError(
                f"{block.source} only numbers its rows, and {other.source} has as many, but with "
                f"other IDs ({listing(other_ids.difference(ids), 3)}). Give both the same IDs, or "
                "use --by-position if they list the samples in one order."
            )
    rows = match_ids(indexes)
    has = rows >= 0
    spellings = find_respelled_id(has, [block.source for block in blocks])
    if spellings:
        raise InputError(
            f"{spellings}. IDs are matched as text: write them alike, or use --match-ids, or "
            "--by-position if every file lists the samples in one order."
        )
    isolated = shares_no_id(has)
    for j, k in combinations(range(len(blocks)), 2):
        pairs = pair_ids(rows.index[has[j] & ~has[k]], rows.index[has[k] & ~has[j]])
        if pairs:
            ours, theirs = pairs[0]
            short, long = sorted(pairs[0], key=len)
            where = {long.endswith(short): "the end", long.startswith(short): "the start"}
            message = (
                f"{blocks[j].source} has the sample ID {ours!r}, and {blocks[k].source} has "
                f"{theirs!r}: one is {where.get(True, 'a spelling')} of the other. Such pairs "
                f"({len(pairs):,}) count as different samples; to match them, use --match-ids."
            )
            if isolated[j] or isolated[k]:
                raise InputError(message)
            warn(message)
    for k in np.flatnonzero(isolated).tolist():
        j = 1 if k == 0 else 0
        raise InputError(
            f"{blocks[k].source} shares no sample ID with {blocks[j].source}: the one has "
            f"{listing(indexes[k], 3)}, the other {listing(indexes[j], 3)}. Check the files, or "
            "use --id-column to name the IDs, or --samples-in columns if they run along the top."
        )
    return rows


def _by_position(blocks: list[Block]) -> list[Array]:
    slots = [np.arange(len(block)) if block.slots is None else block.slots for block in blocks]
    # An empty row is a sample without values if only that makes the files equally long.
    equal_with_gaps = len({slot[-1] for slot in slots}) == 1
    if len({len(block) for block in blocks}) == 1:
        for block, slot in zip(blocks, slots, strict=True):
            if equal_with_gaps and not np.array_equal(slot, slots[0]):
                raise InputError(
                    f"{blocks[0].source} and {block.source} have empty rows in different places, "
                    "and no sample IDs. Delete those rows, or write NA in them."
                )
        return [np.arange(len(block)) for block in blocks]
    if equal_with_gaps:
        return [pd.Index(slot).get_indexer(np.arange(slot[-1] + 1)) for slot in slots]
    counts = ", ".join(dict.fromkeys(f"{block.source} has {len(block)}" for block in blocks))
    raise InputError(
        f"Without sample IDs, rows are matched by position, but their numbers differ: {counts}. "
        "Add IDs; or use --header NAME=yes or no if a first row was misjudged, or --samples-in "
        "NAME=columns. NAME is a view's name, or labels."
    )
