"""Dividing a training frame into views: typing its columns, and leaving out those that leak."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index
from kernelweave._checks import listing, warn
from kernelweave._data.column_types import PLAIN, for_transformer, learn_converters
from kernelweave._data.columns import SINGLE_VIEW, as_index, named_singly, resolve_views
from kernelweave._data.converters.base import CATEGORY, DATE, IMAGE, NUMBER, Converter
from kernelweave._data.converters.images import Pictures, look_like_images
from kernelweave._data.converters.numbers import Unfilled
from kernelweave._data.leaks.door import IDENTIFIES, Findings, find_outcomes
from kernelweave._data.leaks.identifiers import find_identifiers
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.settled import FileLayout, Settled, settled_of

_SHARED_VIEWS = {NUMBER: "numbers", DATE: "numbers", CATEGORY: "categories"}
TYPED_VIEW_NAMES = SINGLE_VIEW, "numbers", "categories"


@dataclass(frozen=True)
class Training:
    """What a fit knows of its table beyond the views.

    `transformed` has the views or columns that `transforms` names, and says of each whether its
    transformer takes text. `holds_counts` is None of a view of which `transforms` does not say.
    `cell_converter` is None of a view unless its kernels take its cells as they are.
    `named` has those too whose entry is no transformer, such as "passthrough". `image_views` has
    those whose transformer takes images, or None if every view's does.
    Unless the table `is_whole`, it is only the first rows.
    """

    read_labels: Callable[[], Labels | None] = lambda: None
    transformed: Mapping[str, bool] = field(default_factory=dict)
    named: tuple[str, ...] = ()
    image_views: frozenset[str | None] = frozenset()
    is_whole: bool = True
    holds_counts: Callable[[str], bool | None] = lambda view: None
    cell_converter: Callable[[str], Converter | None] = lambda view: None
    sample_weight: Any = None  # as the user gave it

    def cells(self, views: Iterable[object]) -> dict[str, Converter]:
        """The converter of each of these views whose kernels take its cells as they are."""
        found = {view: self.cell_converter(view) for view in views if isinstance(view, str)}
        return {view: converter for view, converter in found.items() if converter is not None}

    @cached_property
    def labels(self) -> Labels | None:
        """They are read only if needed, which for most arrays they are not."""
        return self.read_labels()


@dataclass
class Division:
    """A frame's views, each column's converter, the fault of each column that is left out, and how
    a file of new rows may be expected to lie.
    """

    views: dict[str, Index]
    converters: list[Converter]
    left_out: dict[int, str]
    files: tuple[FileLayout, ...]


def divide(frame: pd.DataFrame, views: Any, training: Training) -> Division:
    """`views` is the user's. If it is None, the columns' types decide."""
    everything = np.arange(frame.shape[1])
    settled = settled_of(frame)
    if views is None and training.cell_converter(SINGLE_VIEW):
        views = {SINGLE_VIEW: slice(None)}
    if views is None:
        names = [*training.named, *settled.apart, *training.cells(frame.columns)]
        own = {name: [name] for name in names if name in frame.columns}
        stated = resolve_views(own, len(everything), frame) if own else {}
        used = everything
    else:
        stated = resolve_views(views, len(everything), frame)
        used = np.unique(np.concatenate([everything[columns] for columns in stated.values()]))
    converters: list[Converter] = [PLAIN] * len(everything)
    for position, converter in _only_for_kernels(stated, training, everything).items():
        converters[position] = converter
        used = used[used != position]
    known = dict(settled.converters)
    for name, columns in [(None, used), *stated.items()]:
        if name in training.image_views:
            known |= _images_among(frame.iloc[:, columns], known, is_named=name is not None)
    part = frame if len(used) == len(everything) else frame.iloc[:, used]
    learned = learn_converters(part, known, training.is_whole)
    for position, converter in zip(used.tolist(), learned, strict=True):
        converters[position] = converter

    named = _named_positions(frame, views, stated, training)
    leaks = _find_leaks(part, learned, np.flatnonzero(np.isin(used, named)), settled, training)
    left_out = {int(used[k]): fault for k, fault in leaks.items()}
    if views is None:
        stated = _views_by_kind(frame.columns, converters, stated, left_out)
    elif left_out:
        for name in stated.keys() - training.cells(stated).keys():
            stated[name] = _without(everything[stated[name]], left_out, name)

    for name in training.transformed.keys() & stated.keys():
        for k in everything[stated[name]].tolist():
            if converters[k] != PLAIN:
                takes_text = training.transformed[name]
                converters[k] = for_transformer(converters[k], frame.iloc[:, k], takes_text)
    files = settled.files or _files(frame, left_out, training)
    return Division(stated, converters, left_out, files)


def _only_for_kernels(
    views: dict[str, Index], training: Training, everything: Array
) -> dict[int, Converter]:
    """The columns that need no type and no check, as only kernels on cells read them."""
    cells = training.cells(views)
    found = {k: cells[name] for name in cells for k in everything[views[name]].tolist()}
    for name in views.keys() - cells.keys() if found else ():
        for position in everything[views[name]].tolist():
            found.pop(position, None)
    return found


def _images_among(
    frame: pd.DataFrame, known: dict[str, Converter], is_named: bool
) -> dict[str, Converter]:
    """The columns that look like images. If none does, all are meant in a view that `is_named`."""
    names = [str(label) for label in frame.columns]
    if any(known.get(name, PLAIN).kind == IMAGE for name in names):
        return {}
    found = [str(label) for label, cells in frame.items() if look_like_images(cells)]
    return dict.fromkeys(found or (names if is_named else ()), Pictures())


def _files(
    frame: pd.DataFrame, left_out: dict[int, str], training: Training
) -> tuple[FileLayout, ...]:
    """Which column would hold the IDs if this frame were a file, and which would not."""
    ids = [] if frame.index.name is None else [str(frame.index.name)]
    ids += [str(frame.columns[k]) for k in sorted(left_out) if left_out[k] == IDENTIFIES]
    others = [str(frame.columns[k]) for k in sorted(left_out) if left_out[k] != IDENTIFIES]
    others += training.labels.names if training.labels else []
    if not (ids or others):
        return ()
    return (FileLayout("data", id_column=next(iter(ids), None), passed_over=tuple(others)),)


def _named_positions(
    frame: pd.DataFrame, views: Any, stated: dict[str, Index], training: Training
) -> Array:
    """The columns that the user has asked for one by one, or handed to a transformer.

    A table or a view of one column names it too, and columns without names are always kept.
    """
    everything = np.arange(frame.shape[1])
    if len(everything) == 1 or frame.columns.equals(pd.RangeIndex(len(everything))):
        return everything
    named = [np.arange(0)]
    for name, columns in stated.items():
        positions = everything[columns]
        if training.cell_converter(name) and views is not None:
            continue  # another view that has its columns has not asked for them
        if name in training.transformed or len(positions) == 1:
            named.append(positions)
        else:
            named.append(named_singly(views[name], positions, frame.columns))
    return np.concatenate(named)


def _find_leaks(
    frame: pd.DataFrame,
    converters: list[Converter],
    named: Array,
    settled: Settled,
    training: Training,
) -> dict[int, str]:
    """The columns to leave out, with a warning on each that was not settled before."""
    if frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        return {}
    names = [str(label) for label in frame.columns]
    spared = set(named.tolist())
    earlier = {k for k, name in enumerate(names) if name in settled.left_out}
    told = earlier | {k for k, name in enumerate(names) if name in settled.kept}
    findings = Findings()
    if len(told) < len(names):
        if training.labels is not None:
            findings = find_outcomes(frame, frame.columns.tolist(), converters, training.labels)
        findings.certain |= dict.fromkeys(find_identifiers(frame, converters), IDENTIFIES)
        findings = findings.without(told).sparing(spared)
        images = [k for k in findings.certain if look_like_images(frame.iloc[:, k])]
        findings.announce(frame.columns.tolist(), "In X", from_file=False, images=images)
    return dict.fromkeys(earlier - spared, "") | findings.certain


def _without(positions: Array, left_out: Mapping[int, str], view: str) -> Index:
    kept = positions[~np.isin(positions, list(left_out))]
    if not len(kept):
        raise ValueError(
            f"Every column of view {view!r} identifies the rows or gives the labels away. Leave "
            "the view out, or list its columns by name to use them all the same."
        )
    return as_index(kept)


def _views_by_kind(
    labels: pd.Index,
    converters: list[Converter],
    own: dict[str, Index],
    left_out: Mapping[int, str],
) -> dict[str, Index]:
    """Numbers and dates, categories, and each column of text or of lists on its own."""
    everything = np.arange(len(labels))
    if not own and all(converter.kind == NUMBER for converter in converters):
        return {SINGLE_VIEW: _without(everything, left_out, SINGLE_VIEW)}
    taken = {k for columns in own.values() for k in everything[columns].tolist()}
    free = _without(everything, left_out, SINGLE_VIEW)
    found: dict[str, list[int]] = {name: [] for name in _SHARED_VIEWS.values()}
    found |= {name: everything[columns].tolist() for name, columns in own.items()}
    unfilled = []
    for position in everything[free].tolist():
        kind = converters[position].kind
        if position in taken:
            continue
        if isinstance(converters[position], Unfilled):
            unfilled.append(position)
        elif kind in _SHARED_VIEWS:
            found[_SHARED_VIEWS[kind]].append(position)
        else:
            found[_free_name(labels[position], kind, found)] = [position]
    home = next((name for name in _SHARED_VIEWS.values() if found[name]), None)
    if home is not None:
        found[home] = sorted(found[home] + unfilled)
    elif unfilled and any(found.values()):
        warn(f"These columns are left out, as they have no value: {listing(labels[unfilled])}.")
    else:
        found["numbers"] = unfilled
    return {name: as_index(np.array(part)) for name, part in found.items() if part}


def _free_name(label: object, kind: str, taken: Mapping[str, object]) -> str:
    """A view's name for one column. Two underscores would mark a nested parameter."""
    name = re.sub("_{2,}", "_", str(label)) or kind
    while name in taken:
        name += f" ({kind})"
    return name
