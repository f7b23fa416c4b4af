"""From views and annotations, each in its own order, to one data set."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, entries
from kernelweave._checks import counted, listing, warn
from kernelweave._data.column_types import PLAIN
from kernelweave._data.leaks.door import find_outcomes
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.sample import absent_rows
from kernelweave._data.tasks import SURVIVAL
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.options import quoted
from kernelweave._readers.roles.dataset import Dataset, Reading, reading_of, rows_present
from kernelweave._readers.roles.expected import Expected
from kernelweave._readers.roles.features import finished
from kernelweave._readers.roles.kernels import has_ids_on_both_sides, square_kernel
from kernelweave._readers.roles.outcome import read_outcome, read_survival, refuse_selective_times
from kernelweave._readers.roles.rows import find_rows
from kernelweave._readers.roles.splits import saved_splits


@dataclass(frozen=True)
class Purpose:
    """What the files are read for. With `aside`, rows need no label, and labels stay out of `y`."""

    task: str | None
    precomputed: bool | None
    matching: str
    expected: Expected | None
    aside: bool


def assemble(views: dict[str, Block], annotations: dict[str, Block], purpose: Purpose) -> Dataset:
    for block in annotations.values():
        if block.fault:
            raise InputError(block.fault)
    expected = purpose.expected
    precomputed = purpose.precomputed
    if precomputed is None:
        precomputed = all(map(has_ids_on_both_sides, views.values()))
    ids, found = find_rows(list(views.values()), list(annotations.values()), purpose.matching)
    view_rows = dict(zip(views, found, strict=False))
    rows = dict(zip(annotations, found[len(views) :], strict=True))
    has_ids = ids is not None and not all(view.numbered for view in views.values())
    if ids is None:
        ids = pd.Index([str(k + 1) for k in range(len(found[0]))], dtype=object)
    values = {role: _take_entries(block, rows[role]) for role, block in annotations.items()}

    reading = Reading(all_ids=ids)
    kept = np.zeros(len(ids), bool)
    for name, view in views.items():
        kept |= np.append(_present(view, name), False)[view_rows[name]]
    remark = " They get no prediction." if expected is not None and not annotations else ""
    _leave_out(reading, ids[~kept], "no value in any view", remark)
    if "labels" in values:
        lacks_label = pd.isna(values["labels"]).reshape(len(ids), -1).any(axis=1)
        is_labelled = ~(lacks_label | pd.isna(values.get("event", 0)))
        if "event" in values and not purpose.aside:
            refuse_selective_times(values["labels"][kept], values["event"][kept], annotations)
        if not purpose.aside:
            _leave_out(
                reading,
                ids[kept & ~is_labelled],
                "no label",
                _how_unlabelled(annotations["labels"]),
            )
            kept &= is_labelled
        _note_spare_labels(reading, annotations["labels"], rows["labels"], purpose)
    if not kept.any() and (expected is None or annotations):
        sources = listing({block.source: 0 for block in (views | annotations).values()})
        raise InputError(f"No sample is left of {sources}: {'; '.join(reading.notes)}.")
    order = np.flatnonzero(kept)
    if has_ids and expected is None:  # so that the order of the files' rows changes nothing
        order = order[np.argsort(ids[order].to_numpy(), kind="stable")]
    reading.rows = order
    blocks = [*views.values(), *annotations.values()]
    reading.source_rows = {
        block.source: own[order] for block, own in zip(blocks, found, strict=True)
    }

    dataset = Dataset({}, ids[order], reading, precomputed=precomputed, has_ids=has_ids)
    values = {role: entries[order] for role, entries in values.items()}
    if "labels" in values:
        _add_labels(dataset, values, np.flatnonzero(is_labelled[order]), annotations, purpose)
    if "groups" in values:
        dataset.groups = _complete(
            values.pop("groups"), dataset.ids, annotations["groups"], "group"
        )
    if "order" in values:
        dataset.order = _complete(values.pop("order"), dataset.ids, annotations["order"], "time")
    if values:
        dataset.splits = saved_splits(values)
    labels = _labels_of(dataset, annotations)
    for name in views if expected is None else filter(views.__contains__, expected.converters):
        _add_view(dataset, name, views[name], view_rows[name][order], expected is None, labels)
    if expected is not None:
        reading.converters = expected.converters
        reading.columns = expected.columns
        reading.layout = expected.layout
        reading.files = expected.files
    return dataset


def _present(view: Block, name: str) -> Array:
    try:
        return rows_present(view.values, name)
    except ValueError as error:
        raise InputError(f"{view.source}: {error}") from None


def _leave_out(reading: Reading, ids: pd.Index, reason: str, remark: str) -> None:
    if len(ids):
        examples = f"such as {listing(ids[:3])}" if len(ids) > 3 else listing(ids)
        reading.notes.append(f"left out, with {reason}: {len(ids):,} ({examples})")
        warn(f"Samples with {reason} are left out: {len(ids):,} ({examples}).{remark}")


def _how_unlabelled(labels: Block) -> str:
    if not labels.gap_spellings:
        return ""
    column = quoted((labels.columns or [""])[0])
    return (
        f" Their cells say {listing(labels.gap_spellings)}; if that is a class, use --categorical "
        f"{column}."
    )


def _note_spare_labels(reading: Reading, labels: Block, rows: Array, purpose: Purpose) -> None:
    spare = len(labels) - int(np.count_nonzero(rows >= 0))
    if spare:
        reading.notes.append(f"labels of samples that no view has: {spare:,}")
    if spare and purpose.expected is None and not purpose.aside:
        warn(
            f"{labels.source} lists {counted(spare, 'sample')} that no view has. They are left out."
        )


def _add_labels(
    dataset: Dataset,
    values: dict[str, Array],
    labelled: Array,
    blocks: dict[str, Block],
    purpose: Purpose,
) -> None:
    """Take the labels, and any events, out of `values`."""
    labels = values.pop("labels")[labelled]
    if "event" in values:
        dataset.task, y = read_survival(labels, values.pop("event")[labelled], blocks)
    else:
        dataset.task, y = read_outcome(labels, blocks["labels"], purpose.task)
    if purpose.aside:
        dataset.aside = labelled, y
    else:
        dataset.y = y


def _complete(values: Array, ids: pd.Index, block: Block, noun: str) -> Array:
    lacking = pd.isna(values)
    if lacking.any():
        raise InputError(
            f"{block.source} gives no {noun} for {listing(ids[lacking])}. Give every sample one."
        )
    return values


def _labels_of(dataset: Dataset, annotations: dict[str, Block]) -> Labels | None:
    """The labels as the door for leaks takes them."""
    y = dataset.y
    if y is None:
        return None
    if dataset.task == SURVIVAL:
        return Labels([y["time"], y["event"]], is_survival=True)
    return Labels(list(np.atleast_2d(np.asarray(y).T)), annotations["labels"].columns or [])


def _add_view(
    dataset: Dataset, name: str, view: Block, rows: Array, is_new: bool, labels: Labels | None
) -> None:
    """`is_new` is false for a view that has been matched to a model's."""
    reading = reading_of(dataset)
    table = _take_rows(view.values, rows, dataset.ids)
    if dataset.precomputed and is_new:
        ids = list(dataset.ids) if dataset.has_ids else None
        finished(view)
        view = Block(view.source, square_kernel(view, table, rows), columns=ids)
    else:
        view = replace(view, values=table)
    if is_new and labels is not None and not dataset.precomputed:
        view = _without_outcomes(view, name, labels)
    present = rows_present(view.values, name)
    cells = view.values if present.all() else view.values[present]
    reading.gaps[name] = int(np.asarray(pd.isna(entries(cells))).sum())
    if is_new:
        view = finished(view)
        reading.converters[name] = view.converters or [PLAIN] * view.values.shape[1]
        reading.columns[name] = view.columns
        reading.kept[name] = view.kept
    dataset.tables[name] = view.values


def _without_outcomes(view: Block, name: str, labels: Labels) -> Block:
    """The view without its copies of the labels. A column stays if it is unnamed or alone."""
    width = view.values.shape[1]
    names = view.columns or [str(number) for number in range(1, width + 1)]
    converters = view.converters or [PLAIN] * width
    findings = find_outcomes(view.values, names, converters, labels)
    is_spared = view.columns is None or width == 1
    findings = findings.sparing([k for k in findings.certain if is_spared or names[k] in view.kept])
    if len(findings.certain) == width:
        raise InputError(
            f"Every column of {view.source} gives the labels away. To use one, use --keep."
        )
    findings.announce(names, f"In view {name!r}", from_file=True)
    view = replace(view, kept=view.kept | {names[k] for k in findings.suspect})
    if not findings.certain:
        return view
    view.notes.append(f"left out, as outcomes: {listing((names[k] for k in findings.certain), 50)}")
    kept = [k for k in range(width) if k not in findings.certain]
    return replace(
        view,
        values=getattr(view.values, "iloc", view.values)[:, kept],
        columns=[names[k] for k in kept],
        converters=view.converters and [converters[k] for k in kept],
    )


def _take_rows(values: Table | pd.DataFrame, rows: Array, ids: pd.Index) -> Table | pd.DataFrame:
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
    if block.values.dtype.kind == "M":
        return np.append(block.values, np.datetime64("NaT"))[rows]
    numeric = block.values.dtype.kind in "fiu"
    values = block.values.astype(float if numeric else object)
    return np.insert(values, len(values), np.nan, axis=0)[rows]
