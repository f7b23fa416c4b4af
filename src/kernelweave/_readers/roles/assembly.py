"""From views and annotations, each in its own order, to one data set."""

from itertools import permutations

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing
from kernelweave._data.ids import find_respelled_id, match_ids, shares_no_id
from kernelweave._data.sample import find_present
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import MOST_CELLS, InputError, check_size
from kernelweave._readers.roles.columns import decide_task
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.views import Expected

_SAMPLED_COLUMNS = 5
_TRAIN, _TEST = ("train", "training"), ("test", "testing")


def assemble(
    views: dict[str, Block],
    annotations: dict[str, Block],
    task: str | None,
    precomputed: bool | None,
    by_position: bool,
    expected: Expected | None,
) -> Dataset:
    if precomputed is None:
        precomputed = _are_kernels(views)
    ids, found = _find_rows(list(views.values()), list(annotations.values()), by_position)
    view_rows = dict(zip(views, found, strict=False))
    rows = dict(zip(annotations, found[len(views) :], strict=True))
    has_ids = ids is not None and not all(view.numbered for view in views.values())
    if ids is None:
        ids = pd.Index([str(k + 1) for k in range(len(found[0]))], dtype=object)
    values = {role: _take_entries(block, rows[role]) for role, block in annotations.items()}

    notes: list[str] = []
    kept = np.zeros(len(ids), bool)
    for name, view in views.items():
        kept |= np.append(_present(view, name), False)[view_rows[name]]
    _note_left_out(notes, ids[~kept], "no value in any view")
    if "labels" in values:
        unlabelled = pd.isna(values["labels"])
        _note_left_out(notes, ids[kept & unlabelled], "no label")
        kept &= ~unlabelled
        if spare := len(annotations["labels"]) - (rows["labels"] >= 0).sum():
            notes.append(f"labels of samples that no view has: {spare:,}")
    if not kept.any():
        sources = listing({block.source: 0 for block in (views | annotations).values()})
        raise InputError(f"No sample is left of {sources}: {'; '.join(notes)}.")
    order = np.flatnonzero(kept)
    if has_ids and expected is None:  # so that the order of the files' rows changes nothing
        order = order[np.argsort(ids[order].to_numpy(), kind="stable")]
    ids, values = ids[order], {role: entries[order] for role, entries in values.items()}

    tables = {name: _take_rows(view, view_rows[name][order]) for name, view in views.items()}
    columns = {name: view.columns for name, view in views.items()}
    if precomputed and expected is None:
        for name, view in views.items():
            tables[name] = _square_kernel(view, tables[name], view_rows[name][order])
            columns[name] = list(ids) if has_ids else None
    dataset = Dataset(tables, columns, ids, precomputed=precomputed, has_ids=has_ids, _notes=notes)
    if expected is not None:
        dataset.tables = {name: tables[name] for name in expected.widths if name in tables}
        dataset._widths, dataset._columns = expected.widths, expected.columns
        dataset._layout = expected.layout
    if (labels := values.pop("labels", None)) is not None:
        series = pd.Series(labels.astype(float if labels.dtype.kind in "fiu" else object))
        dataset.task, dtype = decide_task(series, task, annotations["labels"])
        dataset.y = labels.astype(str).astype(object) if dtype is str else labels.astype(dtype)
    if "groups" in values:
        dataset.groups = values.pop("groups")
        if (lacking := pd.isna(dataset.groups)).any():
            raise InputError(
                f"{annotations['groups'].source} gives no group for {listing(ids[lacking])}. "
                "Give every sample one."
            )
    if values:
        dataset.splits = _saved_splits(values)
    return dataset


def _present(view: Block, name: str) -> Array:
    try:
        return find_present(view.values, name)
    except ValueError as error:
        raise InputError(f"{view.source}: {error}") from None


def _note_left_out(notes: list[str], ids: pd.Index, reason: str) -> None:
    if len(ids):
        notes.append(f"left out, with {reason}: {len(ids):,} ({listing(ids, 3)})")


def _has_ids_on_both_sides(view: Block) -> bool:
    if view.ids is None or view.numbered or view.columns is None:
        return False
    down, across = ({name.casefold() for name in side} for side in (view.ids, view.columns))
    # Numbered samples and numbered features overlap by chance.
    shared = [name for name in down & across if not name.isdigit()]
    return down == across or 2 * len(shared) > min(len(down), len(across))


def _are_kernels(views: dict[str, Block]) -> bool:
    square = [view for view in views.values() if _has_ids_on_both_sides(view)]
    if 0 < len(square) < len(views):
        raise InputError(
            f"{square[0].source} has sample IDs on both sides, like a precomputed kernel, and "
            "these cannot be mixed with tables of features. Give every view as a kernel, or name "
            "a kernel, such as --kernel rbf, to use its columns as features."
        )
    return bool(square)


def _square_kernel(view: Block, table: Table, rows: Array) -> Array:
    """A kernel's columns in the order of its rows, with NaN for samples that it lacks."""
    positions = np.arange(len(view))
    if view.ids is not None and view.columns is not None and not view.numbered:
        found = {name.casefold(): k for k, name in enumerate(view.columns)}
        found |= {name: k for k, name in enumerate(view.columns)}
        positions = np.array([found.get(name, found.get(name.casefold(), -1)) for name in view.ids])
        positions[~np.isin(np.arange(len(view)), rows)] = 0  # rows left out need no column
        if (positions < 0).any():
            raise InputError(
                f"{view.source} has no column for {listing(view.ids[positions < 0])}. "
                "A kernel lists the same sample IDs along the top and down the side."
            )
    elif view.values.shape[1] != len(view):
        raise InputError(f"{view.source} is {view.values.shape}, but a kernel is square.")
    return np.where(rows < 0, np.nan, dense(table)[:, positions[rows]])


def _find_rows(
    views: list[Block], others: list[Block], by_position: bool
) -> tuple[pd.Index | None, list[Array]]:
    """The samples' IDs, and each sample's row in each block, or -1 where it has none."""
    blocks = views + others
    indexes = [block.ids for block in blocks if block.ids is not None]
    named = [(b.source, b.ids) for b in blocks if b.ids is not None and not b.numbered]
    if by_position or not named:
        rows = _by_position(blocks)
        return (indexes[0] if indexes and len(indexes[0]) == len(rows[0]) else None), rows
    for block in blocks:
        if block.ids is None:
            raise InputError(
                f"{named[0][0]} has sample IDs ({listing(named[0][1], 3)}), but "
                f"{block.source} shows none. Add them there, or name their column with "
                "--id-column; if every file lists the samples in one order, use --by-position."
            )
    matched = _by_id(blocks, indexes)
    matched = matched[(matched.iloc[:, : len(views)] >= 0).any(axis=1)]  # samples that a view has
    return matched.index, list(matched.to_numpy().T)


def refuse_unnoticed_ids(sheets: list[Sheet]) -> None:
    """Tables that will be matched by position must not list the same keys in different orders."""
    plain = [s for s in sheets if s.has_header and s.ids is None and s.options.id_column is None]
    for sheet, other in permutations(plain, 2):
        for position, name in enumerate(sheet.header[:_SAMPLED_COLUMNS]):
            if name and name in other.header:
                keys, theirs = sheet.text(position), other.text(other.header.index(name))
                is_reordered = keys != theirs and sorted(keys) == sorted(theirs)
                if is_reordered and len(set(keys)) == len(keys):
                    raise InputError(
                        f"{sheet.source} and {other.source} list the same values of {name!r} in "
                        f"different orders. Use --id-column {name!r} if these are sample IDs, or "
                        "--by-position if the rows already correspond."
                    )


def _by_id(blocks: list[Block], indexes: list[pd.Index]) -> pd.DataFrame:
    for (block, ids), (other, other_ids) in permutations(zip(blocks, indexes, strict=True), 2):
        if block.numbered and len(ids) == len(other_ids) and 0 < ids.isin(other_ids).mean() < 1:
            raise InputError(
                f"{block.source} only numbers its rows, and {other.source} has as many, but with "
                f"other IDs ({listing(other_ids.difference(ids), 3)}). Give both the same IDs, or "
                "use --by-position if they list the samples in one order."
            )
    rows = match_ids(indexes)
    if spellings := find_respelled_id(rows >= 0, [block.source for block in blocks]):
        raise InputError(
            f"{spellings}. IDs are matched as text: write them alike, or use --by-position if "
            "every file lists the samples in one order."
        )
    for k in np.flatnonzero(shares_no_id(rows >= 0)).tolist():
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


def _take_rows(block: Block, rows: Array) -> Table:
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


def _take_entries(block: Block, rows: Array) -> Array:
    """An annotation's entries in the given order, missing for those numbered -1."""
    if (rows >= 0).all():
        return block.values[rows]
    numeric = block.values.dtype.kind in "fiu"
    return np.append(block.values.astype(float if numeric else object), np.nan)[rows]


def _saved_splits(columns: dict[str, Array]) -> list[tuple[Array, Array]]:
    """Each column holds train and test, or true and false as its name explains, or fold names."""
    splits = []
    for role, values in columns.items():
        name = role.removeprefix("splits:")
        words = pd.Series(values).astype(str).str.casefold().str.removesuffix(".0").to_numpy()
        used = ~pd.isna(values)
        train, test = np.isin(words, _TRAIN) & used, np.isin(words, _TEST) & used
        hinted = [word for word in ("train", "test") if word in name.casefold()]
        if np.isin(words[used], ("true", "false", "1", "0")).all() and len(hinted) == 1:
            test = (np.isin(words, ("true", "1")) == (hinted == ["test"])) & used
            train = ~test & used
        marks = sorted(set(words[used]))
        if (train.any() or test.any()) and (train | test)[used].all():
            found = [(train, test)]
        elif not (train.any() or test.any()) and {"true", "false"}.isdisjoint(marks):
            found = [(used & (words != mark), words == mark) for mark in marks]
        else:
            found = []
        if not found or not all(part.any() for split in found for part in split):
            raise InputError(
                f"The splits' column {name!r} holds {listing(marks) or 'nothing'}. It must hold "
                "both train and test and nothing else, or each sample's fold; an empty cell leaves "
                "a sample out. Pass over other columns with --drop splits=COLUMN."
            )
        splits += [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in found]
    return splits
