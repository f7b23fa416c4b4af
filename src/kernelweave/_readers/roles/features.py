"""From a sheet's columns to a view's features: as they are, or with words as columns of 0 and 1."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._checks import counted, listing, warn
from kernelweave._data.records import kind_of
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError, check_cells
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.values import FEW_CATEGORIES, Column, read_columns

ALLOW_ABSENT = "To count them as missing, use --allow-absent-columns."
_PLURALS = {"number": "numbers", "category": "categories", "date": "dates", "vector": "lists"}
Source = tuple[str, str | None]  # a table's column, and one of its words if it is expanded


def read_features(sheet: Sheet, positions: list[int], raw: bool) -> Block:
    """Without `raw`, a column of words becomes a column for each word, named `column=word`."""
    table, names = read_columns(sheet, positions, raw), [sheet.names[k] for k in positions]
    sheet.warn_of_ids(positions)
    if (blank := np.asarray(pd.isna(table)).all(axis=0)).any():
        sheet.notes.append(f"no values in {listing(np.array(names)[blank], len(names))}")
    kinds = dict.fromkeys(names, "number")
    if isinstance(table, pd.DataFrame):
        kinds = {name: (kind_of if raw else _plain_kind)(column) for name, column in table.items()}
        for name in [name for name in names if kinds[name] in ("category", "text")]:
            if table[name].nunique() == 1 and not (raw and table[name].hasnans):
                word = table[name].dropna().iloc[0][:60]
                sheet.notes.append(f"column {name!r} is left out, as it only says {word!r}")
                del table[name], kinds[name]
    for kind in dict.fromkeys(kinds.values()):
        found = [name for name in kinds if kinds[name] == kind]
        is_long = len(found) > max(FEW_CATEGORIES, 0 if kind == "number" else 0.9 * len(kinds))
        shown = counted(len(found), "column") if is_long else listing(found, len(found))
        sheet.notes.append(f"{_PLURALS.get(kind, kind)} in {shown}")
    if isinstance(table, np.ndarray) or (raw and set(kinds.values()) - {"number"}):
        return sheet.block(table, list(kinds))
    if not kinds:
        raise InputError(f"{sheet.source} has no column of numbers or of categories.")
    sources: list[Source] = []
    for name, kind in kinds.items():
        if kind in ("text", "vector"):
            held = "lists" if kind == "vector" else f"{table[name].nunique()} different texts"
            sheet.problems.insert(  # before those of its cells, which raw=True also settles
                0,
                f"{sheet.source}, column {name!r}, holds {held}. Read it with raw=True, leave it "
                f"out with --drop {name!r}, or use --id-column or --categorical {name!r}.",
            )
        else:
            words = [None] if kind == "number" else sorted(table[name].dropna().unique())
            sources += [(name, word) for word in words]
    return _expanded(sheet, table, sources)


def _plain_kind(column: pd.Series) -> str:
    """Words can be expanded, unless most of them differ."""
    if column.dtype.kind == "f" or kind_of(column) == "vector":
        return kind_of(column)
    is_text = column.dtype != "category" and column.nunique() > max(len(column) / 2, FEW_CATEGORIES)
    return "text" if is_text else "category"


def _expanded(sheet: Sheet, table: pd.DataFrame, sources: list[Source]) -> Block:
    check_cells(sheet.source, len(table) * len(sources))
    coded = {name: pd.Categorical(table[name]) for name, word in dict(sources).items() if word}
    values = np.empty((len(table), len(sources)))
    for k, (name, word) in enumerate(sources):
        words = coded.get(name)
        values[:, k] = table[name] if words is None else words == word
        values[[] if words is None else words.isna(), k] = np.nan
    names = [name if word is None else f"{name}={word}" for name, word in sources]
    return replace(sheet.block(values, names), unexpanded=table)


def sources_of(columns: Sequence[str], known: Collection[str]) -> list[Source]:
    """What lies behind each of a model's columns, given a table's names in lower case."""
    sources: list[Source] = []
    for column in columns:
        cuts = (mark.start() for mark in re.finditer("=(?=.)", column))
        cut = next((k for k in cuts if column[:k].casefold() in known), 0)
        is_whole = column.casefold() in known or not cut
        sources.append((column, None) if is_whole else (column[:cut], column[cut + 1 :]))
    return sources


def read_known_features(
    sheet: Sheet, columns: list[str], kinds: list[str] | None, positions: dict[str, int]
) -> Block:
    """The columns that a model was fitted on. `positions` finds a column by its name."""
    folded = {name.casefold(): k for name, k in positions.items()}
    sources = sources_of(columns, folded)
    if absent := [name for name, _ in sources if name.casefold() not in folded]:
        raise InputError(
            f"{sheet.source} lacks {len(absent)} of the {len(columns)} columns that the model was "
            f"fitted on: {listing(absent)}. Its own are {listing(sheet.names)}. {ALLOW_ABSENT}"
        )
    places = [positions.get(name, folded[name.casefold()]) for name, _ in sources]
    unclear = [sheet.names[k] for k in places if sheet.names[k] != sheet.header[k]]
    if sheet.has_header and unclear:
        warn(
            f"{sheet.source} has repeated or blank names ({listing(unclear)}), which are matched "
            "by order. They must stand as they did when the model was fitted."
        )
    words: dict[int, list[str]] = {}
    for place, (_, word) in zip(places, sources, strict=True):
        words.setdefault(place, []).extend(filter(None, [word]))
    if not any(words.values()):
        table = read_columns(sheet, places, True, kinds or ["number"] * len(places))
        table = table if isinstance(table, np.ndarray) else table.set_axis(columns, axis=1)
        return sheet.block(table, columns)
    kinds = ["category" if categories else "number" for categories in words.values()]
    frame = pd.DataFrame(read_columns(sheet, list(words), True, kinds))
    for place in filter(words.get, words):
        # Programs differ in how they write True and False.
        usual = {fold(word): word for fold in (str.casefold, str) for word in words[place]}
        cells = Column(sheet, place).words(usual).dropna()
        spelled = {cell: usual.get(cell, usual.get(cell.casefold(), cell)) for cell in cells}
        frame[sheet.names[place]] = cells = cells.map(spelled)
        if len(new := cells[~cells.isin(words[place])]):
            warn(
                f"{sheet.place(new.index[0], place)}: the model never saw {listing(new.unique())}, "
                f"which count as none of {listing(words[place])}."
            )
    sources = [(sheet.names[k], word) for k, (_, word) in zip(places, sources, strict=True)]
    return replace(_expanded(sheet, frame, sources), columns=columns)
