"""From views and annotations, each in its own order, to one data set."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing
from kernelweave._data.sample import find_present
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.matching import find_rows, take_entries, take_rows
from kernelweave._readers.roles.saved_splits import saved_splits
from kernelweave._readers.roles.views import Expected

FEW_CLASSES = 20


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
    ids, found = find_rows(list(views.values()), list(annotations.values()), by_position)
    view_rows = dict(zip(views, found, strict=False))
    rows = dict(zip(annotations, found[len(views) :], strict=True))
    has_ids = ids is not None and not all(view.numbered for view in views.values())
    if ids is None:
        ids = pd.Index([str(k + 1) for k in range(len(found[0]))], dtype=object)
    values = {role: take_entries(annotations[role], own) for role, own in rows.items()}

    notes: list[str] = []
    kept = np.zeros(len(ids), bool)
    for name, own in view_rows.items():
        kept |= np.append(_present(views[name], name), False)[own]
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
    ids, values = ids[order], {role: own[order] for role, own in values.items()}

    tables = {name: take_rows(views[name], own[order]) for name, own in view_rows.items()}
    columns = {name: view.columns for name, view in views.items()}
    if precomputed and expected is None:
        for name, view in views.items():
            tables[name] = _against_training(view, tables[name], view_rows[name][order])
            columns[name] = list(ids) if has_ids else None
    dataset = Dataset(
        tables, columns, ids, precomputed=precomputed, _positional=not has_ids, _notes=notes
    )
    if expected is not None:
        empty = {name: np.empty((0, width)) for name, width in expected.widths.items()}
        absent = tuple(name for name in empty if name not in tables)
        dataset = replace(dataset, _tables=empty | tables, _columns=expected.columns)
        dataset._absent, dataset._layout = absent, expected.layout
    if "labels" in values:
        dataset.y, dataset.task = _targets(values.pop("labels"), task, annotations["labels"])
    if "groups" in values:
        dataset.groups = values.pop("groups")
        if (lacking := pd.isna(dataset.groups)).any():
            raise InputError(
                f"{annotations['groups'].source} gives no group for {listing(ids[lacking])}. "
                "Give every sample one."
            )
    if values:
        dataset.splits = saved_splits(
            {role.removeprefix("splits:"): own for role, own in values.items()}
        )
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
    down, across = ({name.casefold() for name in own} for own in (view.ids, view.columns))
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


def _against_training(view: Block, table: Table, rows: Array) -> Array:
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


def _targets(labels: Array, task: str | None, block: Block) -> tuple[Array, str]:
    source = block.source
    if labels.dtype.kind not in "fiu":
        if task == "regression":
            raise InputError(
                f"{source} holds the labels {listing(pd.unique(labels))}, but regression needs "
                "numbers. Use --task classification, or another --label-column."
            )
        return labels.astype(str).astype(object), "classification"
    if not np.isfinite(labels).all():
        raise InputError(f"{source} holds infinity among its labels. Correct or remove it.")
    whole = bool((labels == np.round(labels)).all() and np.abs(labels).max() < 2.0**53)
    task = task or (_task_of(labels, block) if whole else "regression")
    if task == "regression":
        return labels.astype(np.float64), task
    classes: Any = labels.astype(np.int64) if whole else labels.astype(str).astype(object)
    return classes, task


def _task_of(labels: Array, block: Block) -> str:
    """Whole numbers are classes if they are few, or count up from 0 or 1 and recur."""
    distinct = np.unique(labels).astype(np.float64)
    if len(distinct) > max(len(labels) / 3, FEW_CLASSES / 2):
        return "regression"
    from_arrays = block.columns is None and block.ids is None  # where classes are the custom
    if (
        from_arrays
        or len(distinct) <= FEW_CLASSES
        or (distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())
    ):
        return "classification"
    raise InputError(
        f"{block.source} has {len(distinct)} different labels, from {distinct[0]:g} to "
        f"{distinct[-1]:g}. Say what they are, with --task classification or --task regression."
    )
