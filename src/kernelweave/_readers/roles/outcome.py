"""From the labels and events that files hold to a task and its `y`."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.leaks.labels import check_for_missing_code
from kernelweave._data.tasks import CLASSIFICATION, REGRESSION, SURVIVAL, LabelCounts
from kernelweave._outcomes.events import read_events, read_times
from kernelweave._outcomes.survival import Survival
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError

_SIGNIFICANCE = 0.005
_LEAST_DIFFERENCE = 0.1
_MARKS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}


def task_for_words(task: str | None, source: str, examples: Array) -> str:
    if task == REGRESSION:
        raise InputError(
            f"{source} holds the labels {listing(examples)}, but regression needs numbers. Use "
            "--task classification, or another --label-column."
        )
    return CLASSIFICATION


def task_for_numbers(task: str | None, source: str, counts: LabelCounts) -> tuple[str, type]:
    """The task, unless it is given, and the type that the labels should have for it."""
    if np.isinf([counts.lowest, counts.highest]).any():
        raise InputError(f"{source} holds infinity among its labels. Correct or remove it.")
    task = task or counts.task
    if task is None:
        raise InputError(
            f"{source} has {counts}. Say what they are, with --task classification or "
            "--task regression."
        )
    if task == REGRESSION:
        return task, np.float64
    return task, np.int64 if counts.are_integers else str


def as_table(columns: list[Block]) -> Block:
    """Several labels for each sample, from columns that say whether it has each."""
    table = np.column_stack([_marks(column) for column in columns])
    names = [name for column in columns for name in column.columns or ()]
    return replace(columns[0], values=table, columns=names)


def _marks(column: Block) -> Array:
    cells = pd.Series(column.values)
    marks = cells.astype(str).str.lower().map(_MARKS)
    others = cells[marks.isna() & cells.notna()]
    if len(others):
        raise InputError(
            f"{column.source}: several columns of labels must each hold 0 and 1, or false and "
            f"true, but {listing(column.columns or ())} has {listing(others.unique(), 3)}. Name "
            "one column with --label-column."
        )
    return marks.to_numpy(float)


def read_outcome(labels: Array, block: Block, task: str | None) -> tuple[str, Array | pd.DataFrame]:
    """From labels that have no gaps."""
    if not len(labels):
        raise InputError(f"{block.source} has a label for none of the samples.")
    if labels.ndim == 2:
        if task == REGRESSION:
            raise InputError("Regression takes one --label-column, and not several.")
        return CLASSIFICATION, pd.DataFrame(labels.astype(int), columns=block.columns)
    if labels.dtype.kind not in "fiu":
        task = task_for_words(task, block.source, pd.unique(labels))
        return task, labels.astype(str).astype(object)
    try:
        check_for_missing_code(labels, block.source, from_file=True)
    except ValueError as error:
        raise InputError(str(error)) from None
    task, dtype = task_for_numbers(task, block.source, LabelCounts.of(labels))
    return task, labels.astype(str).astype(object) if dtype is str else labels.astype(dtype)


def read_survival(times: Array, events: Array, blocks: dict[str, Block]) -> tuple[str, Array]:
    """From times and events that have no gaps."""
    if not len(times):
        raise InputError(f"{blocks['labels'].source} has a label for none of the samples.")
    try:
        times = read_times(pd.Series(times, name=_name(blocks, "labels")))
    except ValueError as error:
        raise InputError(f"{blocks['labels'].source}: {error}") from None
    return SURVIVAL, Survival().decode(np.column_stack([times, _events(events, blocks)]))


def refuse_selective_times(times: Array, events: Array, blocks: dict[str, Block]) -> None:
    """Leaving out the rows without a time would bias the rest, if mostly one status lacks it."""
    known = ~pd.isna(events)
    lacks_time = pd.isna(times[known])
    if not lacks_time.any() or lacks_time.all():
        return
    has_event = _events(events[known], blocks) > 0
    if has_event.all() or not has_event.any():
        return
    censored, observed = lacks_time[~has_event], lacks_time[has_event]
    p_value = stats.fisher_exact(pd.crosstab(has_event, lacks_time)).pvalue
    if p_value < _SIGNIFICANCE and abs(censored.mean() - observed.mean()) >= _LEAST_DIFFERENCE:
        raise InputError(
            f"{blocks['labels'].source}: {_name(blocks, 'labels')!r} has no time for "
            f"{censored.sum():,} of the {len(censored):,} censored samples, and for "
            f"{observed.sum():,} of the {len(observed):,} with an event. Leaving those out would "
            "bias the model. Give each its time to the event, or else to its last follow-up."
        )


def _events(events: Array, blocks: dict[str, Block]) -> Array:
    try:
        return read_events(pd.Series(events, name=_name(blocks, "event")))
    except ValueError as error:
        raise InputError(f"{blocks['event'].source}: {error}") from None


def _name(blocks: dict[str, Block], role: str) -> str:
    return (blocks[role].columns or [role])[0]
