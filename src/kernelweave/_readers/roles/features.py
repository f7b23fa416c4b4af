"""From a sheet's columns to a view's features: as they are, or with words as columns of 0 and 1."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._checks import counted, listing, warn
from kernelweave._data.converters.base import CATEGORY, DATE, IMAGE, NUMBER, VECTOR, Converter
from kernelweave._data.converters.dates import Date
from kernelweave._data.converters.images import look_like_images
from kernelweave._data.converters.numbers import FEW_VALUES, Number, Unfilled, holds_flags
from kernelweave._data.converters.words import Category
from kernelweave._data.leaks.door import IDENTIFIES, Findings
from kernelweave._data.leaks.identifiers import find_identifiers
from kernelweave._data.leaks.names import names_any_id
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError, check_cells
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.values import Typed, learn_columns, replay_columns, respellings

ALLOW_ABSENT = "To count them as missing, use --allow-absent-columns."
_PLURALS = {
    NUMBER: "numbers",
    CATEGORY: "categories",
    DATE: "dates",
    VECTOR: "lists",
    IMAGE: "images",
}
Origin = tuple[str, str | None]  # a table's column, and one of its words if it is expanded


def read_features(sheet: Sheet, positions: list[int], raw: bool, screens: bool = True) -> Block:
    """A training view, whose words `finished` expands unless they are to stay `raw`.

    If it `screens` them, columns that only identify the rows are left out.
    """
    typed = learn_columns(sheet, positions, raw)
    named = sheet.named_by_flags()
    if screens:
        typed = _without_identifiers(sheet, typed, named)
        suspects = [k for k in typed.positions if names_any_id(sheet.header[k]) and k not in named]
        if suspects:
            warn(
                f"{sheet.source}: {sheet.named(suspects)} may hold IDs, but is used as a feature. "
                "To change that, use --drop, --id-column or --groups."
            )
    if not raw:
        _as_numbers_or_words(sheet, typed)
    _check_spellings(sheet, typed, raw)
    if screens or not raw:
        typed = _without_constants(sheet, typed, raw)
    block = sheet.block(typed.values(), typed.names)
    block.converters = typed.converters
    block.kept = {sheet.names[position] for position in named}
    block.expands = not raw
    return block


def _without_identifiers(sheet: Sheet, typed: Typed, named: set[int]) -> Typed:
    if len(typed.positions) == 1:
        return typed
    cells = typed.unconverted()
    found = find_identifiers(cells, typed.converters)
    found = [k for k in found if typed.positions[k] not in named]
    if len(found) == len(typed.positions):
        raise InputError(f"Every column of {sheet.source} {IDENTIFIES}. To use one, use --keep.")
    findings = Findings(dict.fromkeys(found, IDENTIFIES))
    images = [k for k in found if look_like_images(cells.iloc[:, k])]
    findings.announce(typed.names, f"In {sheet.source}", from_file=True, images=images)
    if found:
        sheet.notes.append(
            f"left out, as other IDs: {sheet.named([typed.positions[k] for k in found])}"
        )
    return typed.without(found)


def _as_numbers_or_words(sheet: Sheet, typed: Typed) -> None:
    """Whatever is no number becomes categories, unless most of its cells differ."""
    for k, column in typed.pending.items():
        converter = typed.converters[k]
        are_flags = isinstance(converter, Number) and holds_flags(column, sheet.stated)
        if column.is_categorical or (converter.kind == NUMBER and not are_flags):
            continue
        position = typed.positions[k]
        if converter.kind == IMAGE:
            raise InputError(
                f"{sheet.source}, {sheet.named([position])}, holds images. They need raw=True, and "
                "cannot stand beside a sparse view."
            )
        typed.pending[k] = column = sheet.column_of_text(position)
        typed.converters[k] = category = Category.of(column, sheet.stated)
        if converter.kind == VECTOR or len(category.levels) > max(len(column) / 2, FEW_VALUES):
            held = (
                "lists" if converter.kind == VECTOR else f"{len(category.levels)} different texts"
            )
            sheet.problems.append(
                f"{sheet.source}, column {sheet.names[position]!r}, holds {held}. Read it with "
                f"raw=True, leave it out with {sheet.flag_for('drop', position)}, or use "
                f"--id-column or {sheet.flag_for('categorical', position)}."
            )


def _check_spellings(sheet: Sheet, typed: Typed, raw: bool) -> None:
    for k, column in typed.pending.items():
        converter = typed.converters[k]
        if not isinstance(converter, Category) or column.is_categorical:
            continue
        if not raw:
            sheet.problems += respellings(sheet, typed.positions[k], set(converter.levels))
        elif len(converter.levels) <= 2 * FEW_VALUES:
            for message in respellings(sheet, typed.positions[k], set(converter.levels)):
                warn(message)


def _without_constants(sheet: Sheet, typed: Typed, raw: bool) -> Typed:
    found = []
    for k, column in typed.pending.items():
        converter = typed.converters[k]
        if not (isinstance(converter, Category) and len(converter.levels) == 1):
            continue
        if not raw or len(column.cells) == 1:  # among raw words, a gap is a second level
            name = sheet.names[typed.positions[k]]
            sheet.notes.append(
                f"column {name!r} is left out, as it only says {converter.levels[0][:60]!r}"
            )
            found.append(k)
    if len(found) == len(typed.positions):
        raise InputError(f"{sheet.source} has no column of numbers or of categories.")
    return typed.without(found)


def finished(block: Block) -> Block:
    """A training view in its final form, with a note on what its columns became."""
    if block.converters is None or block.columns is None:
        return block
    by_kind: dict[str, list[str]] = {}
    for name, converter in zip(block.columns, block.converters, strict=True):
        by_kind.setdefault(converter.kind, []).append(name)
        if isinstance(converter, Date) and converter.order:
            block.notes.append(f"{name!r} is read {converter.order}")
    pairs = zip(block.columns, block.converters, strict=True)
    empty = [name for name, converter in pairs if isinstance(converter, Unfilled)]
    if empty:
        block.notes.append(f"no values in {listing(empty, len(empty))}")
    for kind, names in by_kind.items():
        most_listed = FEW_VALUES if kind == NUMBER else max(FEW_VALUES, 0.9 * len(block.columns))
        shown = (
            counted(len(names), "column")
            if len(names) > most_listed
            else listing(names, len(names))
        )
        block.notes.append(f"{_PLURALS.get(kind, kind)} in {shown}")
    if not isinstance(block.values, pd.DataFrame):
        return block
    if list(by_kind) == [NUMBER]:
        return replace(block, values=block.values.to_numpy())
    if not block.expands:
        return block
    origins: list[Origin] = []
    converters: list[Converter] = []
    for name, converter in zip(block.columns, block.converters, strict=True):
        words = converter.levels if isinstance(converter, Category) else [None]
        origins += [(name, word) for word in words]
        converters += [Number() if word else converter for word in words]
    names = [name if word is None else f"{name}={word}" for name, word in origins]
    values = _expanded(block.source, block.values, origins)
    return replace(block, values=values, columns=names, converters=converters)


def _expanded(source: str, table: pd.DataFrame, origins: list[Origin]) -> np.ndarray:
    check_cells(source, len(table) * len(origins))
    coded = {name: pd.Categorical(table[name]) for name, word in dict(origins).items() if word}
    values = np.empty((len(table), len(origins)))
    for k, (name, word) in enumerate(origins):
        if word is None:
            values[:, k] = table[name]
        else:
            values[:, k] = np.where(coded[name].isna(), np.nan, coded[name] == word)
    return values


def origins_of(columns: Sequence[str], known: Collection[str]) -> list[Origin]:
    """What lies behind each of a model's columns, given a table's names in lower case."""
    origins: list[Origin] = []
    for column in columns:
        cuts = (mark.start() for mark in re.finditer("=(?=.)", column))
        cut = next((k for k in cuts if column[:k].casefold() in known), 0)
        is_whole = column.casefold() in known or not cut
        origins.append((column, None) if is_whole else (column[:cut], column[cut + 1 :]))
    return origins


def read_known_features(
    sheet: Sheet, columns: list[str], converters: Sequence[Converter], positions: Mapping[str, int]
) -> Block:
    """The columns that a model was fitted on. `positions` finds a column by its name."""
    folded = {name.casefold(): k for name, k in positions.items()}
    origins = origins_of(columns, folded)
    absent = [name for name, _ in origins if name.casefold() not in folded]
    if absent:
        raise InputError(
            f"{sheet.source} lacks {len(absent)} of the {len(columns)} columns that the model was "
            f"fitted on: {listing(absent)}. Its own are {listing(sheet.names)}. {ALLOW_ABSENT}"
        )
    places = [positions.get(name, folded[name.casefold()]) for name, _ in origins]
    unclear = [sheet.names[k] for k in places if sheet.names[k] != sheet.header[k]]
    if sheet.has_header and unclear:
        warn(
            f"{sheet.source} has repeated or blank names ({listing(unclear)}), which are matched "
            "by order. They must stand as they did when the model was fitted."
        )
    _doubt_other_notation(sheet)
    if not any(word for _, word in origins):
        values = replay_columns(sheet, places, converters).values()
        if isinstance(values, pd.DataFrame):
            values = values.set_axis(columns, axis=1)
        return sheet.block(values, columns)

    by_place = dict(zip(places, converters, strict=True))
    missing = sheet.earlier.notation.missing if sheet.earlier else ()
    for place in by_place:
        words = [word for k, (_, word) in zip(places, origins, strict=True) if k == place and word]
        if words:
            by_place[place] = Category(missing, tuple(words))
    table = pd.DataFrame(replay_columns(sheet, list(by_place), list(by_place.values())).values())
    table.columns = [sheet.names[place] for place in by_place]
    for place, converter in by_place.items():
        if isinstance(converter, Category):
            _warn_of_new_words(sheet, place, table[sheet.names[place]], converter.levels)
    origins = [(sheet.names[k], word) for k, (_, word) in zip(places, origins, strict=True)]
    return sheet.block(_expanded(sheet.source, table, origins), columns)


def _warn_of_new_words(sheet: Sheet, place: int, cells: pd.Series, levels: Sequence[str]) -> None:
    new = cells[cells.notna() & ~cells.isin(levels)]
    if len(new):
        warn(
            f"{sheet.place(new.index[0], place)}: the model never saw {listing(new.unique())}, "
            f"which count as none of {listing(levels)}."
        )


def _doubt_other_notation(sheet: Sheet) -> None:
    """Another separator suggests another program, whose 1.234 need not mean what training's did."""
    earlier = sheet.earlier
    if earlier is None or sheet.options.decimal or sheet.marks.shown or len(sheet.names) == 1:
        return
    is_other = earlier.separator not in (None, sheet.grid.separator)
    has_marks = sheet.marks.likely or sheet.marks.doubtful
    has_semicolons = ";" in (earlier.separator, sheet.grid.separator)
    if is_other and has_semicolons and has_marks and earlier.notation.decimal:
        flag = sheet.options.flag
        sheet.problems.append(
            f"{sheet.source} has another separator than the training file, and its numbers do not "
            f"show their decimal mark. Name it, with {flag('decimal', 'comma')} or "
            f"{flag('decimal', 'point')}."
        )
