"""From a sheet's columns to numbers: features, with words as categories."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import MOST_CELLS, InputError, check_size
from kernelweave._readers.roles.columns import UNNAMED
from kernelweave._readers.roles.sheet import FEW_CATEGORIES, Sheet, are_distinct_integers


def read_features(sheet: Sheet, positions: list[int]) -> Block:
    """A column of words becomes one column of 0 and 1 for each word, named `column=word`."""
    values = sheet.read_numbers(positions)
    _warn_of_ids(sheet, positions)
    stated = sheet.categorical()
    categorical = np.isinf(values).any(axis=0) | np.isin(positions, list(stated))
    names = [sheet.names[k] for k in positions]
    if (blank := np.isnan(values).all(axis=0) & ~categorical).any():
        sheet.notes.append(f"no values in {listing(np.array(names)[blank])}")
    if not categorical.any():
        return sheet.block(values, names)
    parts, columns = [], []
    for k, (position, name) in enumerate(zip(positions, names, strict=True)):
        if not categorical[k]:
            parts.append(values[:, k : k + 1])
            columns.append(name)
            continue
        words = sheet.read_words(position, position in stated, values[:, k])
        categories = sorted(set(words) - {None})
        if position not in stated and len(categories) > max(len(words) / 2, FEW_CATEGORIES):
            raise InputError(
                f"{sheet.place(0, position)}, starts a column of {len(categories)} different "
                f"texts ({listing(categories, 3)}). Leave it out with --drop {name!r}, or use "
                f"--id-column or --categorical {name!r}."
            )
        if len(categories) == 1:
            word = categories[0][:60]
            sheet.notes.append(f"column {name!r} is left out, as it only says {word!r}")
            categorical[k] = False
            continue
        check_size(sheet.source, len(words) * (len(columns) + len(categories)), MOST_CELLS, "cells")
        parts.append(_indicators(words, categories))
        columns += [f"{name}={category}" for category in categories]
    if not parts:
        raise InputError(f"{sheet.source} has no column of numbers or of categories.")
    if categorical.any():
        sheet.notes.append(f"categories in {listing(np.array(names)[categorical])}")
    return sheet.block(np.hstack(parts), columns)


def _warn_of_ids(sheet: Sheet, positions: list[int]) -> None:
    suspects = [k for k in positions if re.search(r"(?i)(^|[\W_])id$", sheet.header[k])]
    first, is_guessed = positions[0], sheet.options.id_column is None
    is_first = first == 0 or (sheet.ids is None and first <= len(sheet.taken))
    if is_guessed and is_first and are_distinct_integers(sheet.text(first)):
        suspects.append(first)
    if names := [sheet.names[k] for k in sorted(set(suspects) - sheet.categorical())]:
        warnings.warn(
            f"{sheet.source}: {listing(names)} may hold IDs, but is used as a feature. To change "
            "that, use --drop, --id-column or --groups.",
            stacklevel=2,
        )


def sources_of(columns: Sequence[str], known: dict[str, int]) -> list[tuple[str, str | None]]:
    """The table's column, and the category if any, behind each of a model's columns."""
    sources: list[tuple[str, str | None]] = []
    for column in columns:
        cuts = (mark.start() for mark in re.finditer("=", column))
        cut = next((k for k in cuts if column[:k].casefold() in known), None)
        if column.casefold() in known or cut is None:
            sources.append((column, None))
        else:
            sources.append((column[:cut], column[cut + 1 :]))
    return sources


def read_known_features(sheet: Sheet, columns: list[str], positions: dict[str, int]) -> Block:
    """The columns that a model was fitted on. `positions` finds a column by its name."""
    folded = {name.casefold(): k for name, k in positions.items()}
    sources = sources_of(columns, folded)
    if absent := [name for name, _ in sources if name.casefold() not in folded]:
        raise InputError(
            f"{sheet.source} lacks {len(absent)} of the {len(columns)} columns that the model was "
            f"fitted on: {listing(absent)}. Its own are {listing(sheet.names)}."
        )
    places = np.array([positions.get(name, folded[name.casefold()]) for name, _ in sources])
    plain = np.array([category is None for _, category in sources])
    values = np.empty((len(sheet.grid.cells), len(columns)))
    if plain.any():
        values[:, plain] = sheet.read_numbers(places[plain].tolist())
    for position in dict.fromkeys(places[~plain].tolist()):
        targets = np.flatnonzero(~plain & (places == position))
        categories = [sources[k][1] for k in targets]
        words = sheet.read_words(position, stated=True)
        # Programs differ in how they write True and False.
        spellings = {fold(str(name)): name for fold in (str.casefold, str) for name in categories}
        words = [w and spellings.get(w, spellings.get(w.casefold(), w)) for w in words]
        values[:, targets] = _indicators(words, categories)
        if new := sorted(set(words) - {None, *categories}):
            warnings.warn(
                f"{sheet.place(words.index(new[0]), position)}: the model never saw "
                f"{listing(new)}, which count as none of {listing(categories)}.",
                stacklevel=2,
            )
    for row, k in np.argwhere(np.isinf(values))[:1]:
        sheet.refuse_cell(row, places[k])
    return sheet.block(values, columns)


def by_position(sheet: Sheet, positions: list[int], columns: list[str]) -> dict[str, int]:
    """Name a headerless table's columns after a model's, which must be as many."""
    generated = all(name.startswith(UNNAMED) for name in columns)
    names = list(dict.fromkeys(name.partition("=")[0] if generated else name for name in columns))
    if len(names) != len(positions):
        raise InputError(
            f"{sheet.source} has {len(positions)} columns of features, but the model was fitted on "
            f"{len(names)}, and without names they are matched by position. Use --id-column, "
            "--label-column, --drop and --columns as when fitting."
        )
    return dict(zip(names, positions, strict=True))


def _indicators(words: list, categories: list) -> Array:
    codes = {category: k for k, category in enumerate(categories)}
    found = np.array([np.nan if word is None else codes.get(word, -1) for word in words])[:, None]
    return np.where(np.isnan(found), np.nan, found == np.arange(len(categories)))
