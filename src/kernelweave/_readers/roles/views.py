"""From sheets to the views' features, matching those of an earlier model or data set if given."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.base import fitted_model
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError, check_cells
from kernelweave._readers.guesses.layout import counts_up
from kernelweave._readers.roles.columns import UNNAMED, Sources
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.sheet import FEW_CATEGORIES, Sheet, are_distinct_integers


@dataclass
class Expected:
    """The views that new samples must match: each one's width, and its columns' names if any."""

    widths: dict[str, int]
    columns: dict[str, list[str] | None]
    precomputed: bool
    layout: Layout | None

    @classmethod
    def of(cls, earlier: Any) -> Self:
        if isinstance(earlier, Dataset):
            return cls(earlier._widths, earlier._columns, earlier.precomputed, earlier._layout)
        layout = fitted_model(earlier).layout
        if isinstance(layout, KernelLayout):
            if len(layout.sources()) > len(layout.names):
                raise InputError(
                    "The model has several precomputed kernels in one view, and a file holds one. "
                    "Stack them in Python, and call the model's predict."
                )
            widths = dict.fromkeys(layout.names, layout.width)
            return cls(widths, dict.fromkeys(widths, layout.column_names), True, layout)
        names = {name: layout.feature_names(k) for k, name in enumerate(layout.names)}
        columns = {
            view: None if features == [str(k) for k in range(len(features))] else features
            for view, features in names.items()
        }
        return cls({view: len(names[view]) for view in names}, columns, False, layout)

    def source_names(self) -> set[str]:
        """The names that a table might have for these columns, before categories are expanded."""
        names = {name for columns in self.columns.values() for name in columns or ()}
        return names | {name.partition("=")[0] for name in names}


def read_views(
    sources: Sources[Sheet], columns: Mapping[str, Any], expected: Expected | None
) -> dict[str, Block]:
    parts, arrays = sources.features(columns), sources.arrays
    if expected is None:
        return arrays | {name: read_features(*part) for name, part in parts.items()}

    if len(expected.widths) == 1 and list(arrays) == ["data"]:
        arrays = dict.fromkeys(expected.widths, arrays["data"])
    if "data" in parts and "data" not in expected.widths:
        parts |= _views_in_table(*parts.pop("data"), expected)
    if unknown := [name for name in (*arrays, *parts) if name not in expected.widths]:
        raise InputError(
            f"The model has no view {unknown[0]!r}; its views are {listing(expected.widths, 20)}."
        )
    views = {name: _match_table(*part, expected.columns[name]) for name, part in parts.items()}
    views |= {name: _match_array(arrays[name], expected.columns[name]) for name in arrays}
    for name, view in views.items():
        if view.values.shape[1] != expected.widths[name]:
            views[name] = _resized(view, name, expected.widths[name])
        if expected.precomputed and expected.columns[name] is None and _names_samples(view):
            warnings.warn(
                f"The columns of {view.source} have IDs ({listing(view.columns or (), 3)}), but "
                "the model was fitted without any, so they are matched by position. They must be "
                "in the order of the training rows.",
                stacklevel=3,
            )
    return views


def _names_samples(kernel: Block) -> bool:
    """Whether a kernel's columns have names that do more than count them."""
    names = [name for name in kernel.columns or () if not name.startswith(UNNAMED)]
    return bool(names) and not counts_up(names)


def _views_in_table(
    sheet: Sheet, positions: list[int], expected: Expected
) -> dict[str, tuple[Sheet, list[int]]]:
    """The model's views that one table holds, going by its columns' names."""
    if len(expected.widths) == 1:
        return dict.fromkeys(expected.widths, (sheet, positions))
    known = {sheet.names[k].casefold(): k for k in positions} if sheet.has_header else {}
    owners: dict[str, str] = {}
    parts = {}
    for view, columns in expected.columns.items():
        names = [name.casefold() for name, _ in sources_of(columns or (), known)]
        if any(name.startswith(f"{view}:".casefold()) for name in known):
            parts[view] = sheet, [k for k in positions if sheet.names[k].startswith(f"{view}:")]
        elif found := [name for name in names if name in known]:
            if all(owners.setdefault(name, view) != view for name in found):
                parts.clear()  # two views have the same column names, so the names cannot decide
                break
            owners |= dict.fromkeys(found, view)
            parts[view] = sheet, positions
    if not parts:
        raise InputError(
            f"The columns of {sheet.source} do not show which of the model's views "
            f"({listing(expected.widths, 20)}) they are. Use --view NAME=FILE, or --columns."
        )
    return parts


def _match_table(sheet: Sheet, positions: list[int], columns: list[str] | None) -> Block:
    if columns is None:
        return read_features(sheet, positions)
    if not sheet.has_header or all(name.startswith(UNNAMED) for name in columns):
        return read_known_features(sheet, columns, by_position(sheet, positions, columns))
    # join_views writes view:column, and a model keeps the part after the colon.
    known = {sheet.names[k].partition(":")[2]: k for k in positions if ":" in sheet.names[k]}
    return read_known_features(sheet, columns, known | {sheet.names[k]: k for k in positions})


def _match_array(block: Block, columns: list[str] | None) -> Block:
    if columns is None or block.columns in (None, columns):
        return block
    positions = pd.Index(block.columns).get_indexer(columns)
    if (positions < 0).any():
        raise InputError(
            f"{block.source} lacks columns that the model was fitted on: "
            f"{listing(np.array(columns)[positions < 0])}."
        )
    return replace(block, values=block.values[:, positions], columns=columns)


def _resized(view: Block, name: str, width: int) -> Block:
    if not view.open_ended:
        raise InputError(
            f"{view.source} has {view.values.shape[1]} columns of features, but the model's view "
            f"{name!r} has {width}. Check the file, or leave columns out with --drop."
        )
    values = sparse.csr_array(view.values, copy=True)
    values.resize((len(view), width))
    return replace(view, values=values)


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
        check_cells(sheet.source, len(words) * (len(columns) + len(categories)))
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
