"""From a sheet's columns to a view's features: as they are, or with words as columns of 0 and 1."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._checks import counted, listing, warn
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError, check_cells
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.values import (
    FEW_CATEGORIES,
    ID_SUFFIX,
    are_distinct_integers,
    read_columns,
)

_PLURALS = {"category": "categories", "date": "dates", "text": "text", "vector": "lists"}
Source = tuple[str, str | None]  # a table's column, and one of its words if it is expanded


def kind_of(column: pd.Series) -> str:
    if column.dtype.kind in "fM":
        return "number" if column.dtype.kind == "f" else "date"
    if any(isinstance(cell, np.ndarray) for cell in column.dropna()[:1]):
        return "vector"
    is_text = column.dtype != "category" and column.nunique() > max(len(column) / 2, FEW_CATEGORIES)
    return "text" if is_text else "category"


def read_features(sheet: Sheet, positions: list[int], raw: bool) -> Block:
    """Without `raw`, a column of words becomes a column for each word, named `column=word`."""
    table, names = read_columns(sheet, positions, raw), [sheet.names[k] for k in positions]
    _warn_of_ids(sheet, positions)
    if (blank := np.asarray(pd.isna(table)).all(axis=0)).any():
        sheet.notes.append(f"no values in {listing(np.array(names)[blank], len(names))}")
    if isinstance(table, np.ndarray):
        sheet.notes.append(f"numbers in {counted(len(names), 'column')}")
        return sheet.block(table, names)
    kinds = {name: kind_of(column) for name, column in table.items()}
    for name in [name for name in names if kinds[name] == "category" and len(table) > 1]:
        if table[name].nunique() == 1 and not (raw and table[name].hasnans):
            word = table[name].dropna().iloc[0][:60]
            sheet.notes.append(f"column {name!r} is left out, as it only says {word!r}")
            del table[name], kinds[name]
    if not kinds:
        raise InputError(f"{sheet.source} has no column of numbers or of categories.")
    for kind, plural in ({"number": "numbers"} | _PLURALS).items():
        if found := [name for name in kinds if kinds[name] == kind]:
            is_long = len(found) > FEW_CATEGORIES and 2 * len(found) > len(kinds)
            shown = counted(len(found), "column") if is_long else listing(found, len(found))
            sheet.notes.append(f"{plural} in {shown}")
    if raw and set(kinds.values()) != {"number"}:
        return sheet.block(table, list(kinds))
    sources: list[Source] = []
    for name, kind in kinds.items():
        words = [] if kind == "vector" else table[name].dropna().unique()
        if kind == "text":
            sheet.problems.append(
                f"{sheet.place(0, sheet.names.index(name))}, starts a column of {len(words)} "
                f"different texts ({listing(words, 3)}). Leave it out with --drop {name!r}, or use "
                f"--id-column or --categorical {name!r}."
            )
        sources += [(name, word) for word in sorted(words)] if kind == "category" else []
        sources += [(name, None)] * (kind == "number")
    return _expanded(sheet, table, sources)


def _expanded(sheet: Sheet, table: pd.DataFrame, sources: list[Source]) -> Block:
    check_cells(sheet.source, len(table) * len(sources))
    coded = {name: pd.Categorical(table[name]) for name, word in dict(sources).items() if word}
    values = np.empty((len(table), len(sources)))
    for k, (name, word) in enumerate(sources):
        column = coded.get(name)
        values[:, k] = (
            table[name] if column is None else np.where(column.isna(), np.nan, column == word)
        )
    names = [name if word is None else f"{name}={word}" for name, word in sources]
    return replace(sheet.block(values, names), unexpanded=table)


def _warn_of_ids(sheet: Sheet, positions: list[int]) -> None:
    suspects = [k for k in positions if ID_SUFFIX.search(sheet.header[k])]
    first, is_guessed = positions[0], sheet.options.id_column is None and not sheet.problems
    is_first = first == 0 or (sheet.ids is None and first <= len(sheet.taken))
    if is_guessed and is_first and are_distinct_integers(sheet.text(first)):
        suspects.append(first)
    if names := [sheet.names[k] for k in sorted(set(suspects) - sheet.categorical())]:
        warn(
            f"{sheet.source}: {listing(names, len(names))} may hold IDs, but is used as a feature. "
            "To change that, use --drop, --id-column or --groups."
        )


def sources_of(columns: Sequence[str], known: Collection[str]) -> list[Source]:
    """What lies behind each of a model's columns, given a table's names in lower case."""
    sources: list[Source] = []
    for column in columns:
        cuts = (mark.start() for mark in re.finditer("=", column))
        cut = next((k for k in cuts if column[:k].casefold() in known), None)
        is_whole = column.casefold() in known or cut is None
        sources.append((column, None) if is_whole else (column[:cut], column[(cut or 0) + 1 :]))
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
            f"fitted on: {listing(absent)}. Its own are {listing(sheet.names)}."
        )
    places = [positions.get(name, folded[name.casefold()]) for name, _ in sources]
    if sheet.has_header and (unclear := [k for k in places if sheet.names[k] != sheet.header[k]]):
        warn(
            f"{sheet.source} has repeated or blank names ({listing(sheet.names[k] for k in unclear)}"
            "), which are matched by order. They must stand as they did when the model was fitted."
        )
    given = kinds or ["number" if word is None else "category" for _, word in sources]
    wanted = dict(zip(places, given, strict=True))
    if all(word is None for _, word in sources):
        table = read_columns(sheet, places, True, wanted)
        is_frame = isinstance(table, pd.DataFrame)
        return sheet.block(table.set_axis(columns, axis=1) if is_frame else table, columns)
    frame = pd.DataFrame(read_columns(sheet, list(wanted), True, wanted))
    sources = [(sheet.names[k], word) for k, (_, word) in zip(places, sources, strict=True)]
    for name, words in pd.DataFrame(sources).dropna().groupby(0)[1]:
        # Programs differ in how they write True and False.
        spellings = {fold(word): word for fold in (str.casefold, str) for word in words}
        cells = [
            spellings.get(c, spellings.get(str(c).casefold(), c)) if c == c else c
            for c in frame[name]
        ]
        frame[name] = cells
        if new := sorted(set(frame[name].dropna()) - set(words)):
            warn(
                f"{sheet.place(cells.index(new[0]), sheet.names.index(name))}: the model never saw "
                f"{listing(new)}, which count as none of {listing(words)}."
            )
    return replace(_expanded(sheet, frame, sources), columns=columns)
