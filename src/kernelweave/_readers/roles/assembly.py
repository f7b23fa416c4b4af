"""From views and annotations, each in its own order, to one data set."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing, warn
from kernelweave._data.giveaways import find_giveaways, is_endpoint, is_missing_code
from kernelweave._data.ids import normalized_id
from kernelweave._data.sample import absent_rows
from kernelweave._outcomes.events import read_events, read_times
from kernelweave._outcomes.survival import Survival
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.guesses.header import counts_up
from kernelweave._readers.roles.columns import decide_task
from kernelweave._readers.roles.dataset import Dataset, rows_present
from kernelweave._readers.roles.rows import find_rows
from kernelweave._readers.roles.views import Expected

_TRAIN, _TEST = ("train", "training"), ("test", "testing")


def assemble(
    views: dict[str, Block],
    annotations: dict[str, Block],
    task: str | None,
    precomputed: bool | None,
    matching: str,
    expected: Expected | None,
    aside: bool,
) -> Dataset:
    """With `aside`, rows need no label, and the labels are kept out of `y`."""
    for block in filter(lambda block: block.fault, annotations.values()):
        raise InputError(block.fault)
    if precomputed is None:
        precomputed = _are_kernels(views)
    ids, found = find_rows(list(views.values()), list(annotations.values()), matching)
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
        unlabelled = pd.isna(values["labels"]) | pd.isna(values.get("event", 0))
        if not aside:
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

    tables, unexpanded = {}, {}
    for name, view in views.items():
        tables[name] = unexpanded[name] = _take_rows(view.values, view_rows[name][order], ids)
        if view.unexpanded is not None:
            unexpanded[name] = _take_rows(view.unexpanded, view_rows[name][order], ids)
    columns = {name: view.columns for name, view in views.items()}
    if precomputed and expected is None:
        for name, view in views.items():
            tables[name] = _square_kernel(view, tables[name], view_rows[name][order])
            columns[name] = list(ids) if has_ids else None
    dataset = Dataset(tables, columns, ids, precomputed=precomputed, has_ids=has_ids, _notes=notes)
    dataset._unexpanded = {} if precomputed else unexpanded
    if expected is not None:
        dataset.tables = {name: tables[name] for name in expected.widths if name in tables}
        dataset._widths, dataset._columns = expected.widths, expected.columns
        dataset._layout = expected.layout
    if "labels" in values:
        labelled = np.flatnonzero(~unlabelled[order])
        parts = [values.pop(role)[labelled] for role in ("labels", "event") if role in values]
        dataset.task, y = _outcome(annotations, task, *parts)
        dataset.y, dataset.aside = (None, (labelled, y)) if aside else (y, None)
        if expected is None and not aside:
            _warn_of_labels(dataset, y, annotations["labels"].source)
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


def _outcome(
    blocks: dict[str, Block], task: str | None, labels: Array, events: Array | None = None
) -> tuple[str, Array]:
    if not len(labels):
        raise InputError(f"{blocks['labels'].source} has a label for none of the samples.")
    if events is not None:
        return "survival", _survival(blocks, labels, events)
    series = pd.Series(labels.astype(float if labels.dtype.kind in "fiu" else object))
    task, dtype = decide_task(series, task, blocks["labels"])
    return task, labels.astype(str).astype(object) if dtype is str else labels.astype(dtype)


def _survival(blocks: dict[str, Block], times: Array, events: Array) -> Array:
    time, event = ((blocks[role].columns or [role])[0] for role in ("labels", "event"))
    try:
        times = read_times(pd.Series(times, name=time))
        events = read_events(pd.Series(events, name=event))
    except ValueError as error:
        raise InputError(f"{blocks['labels'].source}: {error}") from None
    return Survival().decode(np.column_stack([times, events]))


def _warn_of_labels(dataset: Dataset, y: Array, source: str) -> None:
    for code in np.unique(y[is_missing_code(y)]) if y.dtype.kind in "if" else ():
        warn(f"{source} has the label {code:g}. If it means no value, use --missing {code:g}.")
    is_survival, is_number = dataset.task == "survival", dataset.task != "classification"
    parts = [y["time"], y["event"]] if is_survival else [y]
    for view, table in dataset._unexpanded.items():
        names = getattr(table, "columns", dataset._columns[view] or range(1, table.shape[1] + 1))
        positions = {k for part in parts for k in find_giveaways(table, part, is_number)}
        if found := [names[k] for k in sorted(positions)]:
            warn(
                f"In view {view!r}, column {listing(found, 20)} gives the labels away. Unless it "
                "will be known for new samples, leave it out with --drop."
            )
        others = (name for name in names if name not in found and is_endpoint(str(name)))
        if is_survival and (endpoints := list(others)):
            warn(
                f"In view {view!r}, column {listing(endpoints, 20)} is named like another outcome. "
                "What is known only after follow-up flatters the scores: leave it out with --drop."
            )


def _present(view: Block, name: str) -> Array:
    try:
        return rows_present(view.values, name)
    except ValueError as error:
        raise InputError(f"{view.source}: {error}") from None


def _note_left_out(notes: list[str], ids: pd.Index, reason: str) -> None:
    if len(ids):
        examples = "such as " * (len(ids) > 3) + listing(ids[:3])
        notes.append(f"left out, with {reason}: {len(ids):,} ({examples})")


def _has_ids_on_both_sides(view: Block) -> bool:
    if view.ids is None or view.numbered or view.columns is None:
        return False
    # R rewrites the IDs along the top, and also names plain columns X1, X2, ...
    is_square = len(view.ids) == len(view.columns) and not counts_up(list(view.ids))
    fold = normalized_id if is_square else str.casefold
    down, across = (set(map(fold, side)) for side in (view.ids, view.columns))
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


def _take_rows(values: Any, rows: Array, ids: pd.Index) -> Any:
    """A view's rows in the given order, with NaN for those numbered -1."""
    if isinstance(values, pd.DataFrame):
        return values.reindex(rows).set_axis(ids)
    if np.array_equal(rows, np.arange(values.shape[0])):
        return values
    if (rows >= 0).all():
        return values[rows]
    if not sparse.issparse(values):
        return np.vstack([values, np.full((1, values.shape[1]), np.nan, np.float32)])[rows]
    stacked = sparse.vstack([values, absent_rows(1, values.shape[1])], format="csr")
    return stacked[rows % stacked.shape[0]]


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
