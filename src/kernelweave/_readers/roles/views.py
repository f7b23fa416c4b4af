"""From sheets to the views' features, matching those of an earlier model or data set if given."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, dense
from kernelweave._checks import listing, warn
from kernelweave._data.ids import normalized_id
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.guesses.header import counts_up
from kernelweave._readers.roles.columns import UNNAMED, Selection, Sources
from kernelweave._readers.roles.expected import Expected
from kernelweave._readers.roles.features import (
    ALLOW_ABSENT,
    origins_of,
    read_features,
    read_known_features,
)
from kernelweave._readers.roles.sheet import Sheet


def read_views(
    sources: Sources[Sheet], columns: Mapping[str, Selection], expected: Expected | None, raw: bool
) -> dict[str, Block]:
    parts = sources.features(columns)
    arrays = sources.arrays
    if expected is None:
        return arrays | {name: read_features(*part, raw) for name, part in parts.items()}

    if len(expected.widths) == 1 and list(arrays) == ["data"]:
        arrays = dict.fromkeys(expected.widths, arrays["data"])
    if "data" in parts and (
        "data" not in expected.widths or (expected.has_kinds and len(parts) == 1)
    ):
        parts |= _views_in_table(*parts.pop("data"), expected)
    unknown = [name for name in (*arrays, *parts) if name not in expected.widths]
    if unknown:
        fault = (
            f"The model has no view {unknown[0]!r}; its views are {listing(expected.widths, 20)}."
        )
        # A panel may need fewer views than its study had. Then no name can be a misspelling.
        if not set(expected.widths) <= {*arrays, *parts}:
            raise InputError(fault)
        warn(f"{fault} Only those are used.")
        parts = {name: parts[name] for name in parts if name not in unknown}
        arrays = {name: arrays[name] for name in arrays if name not in unknown}
    views = {name: _match_table(*part, name, expected) for name, part in parts.items()}
    views |= {name: _match_array(arrays[name], name, expected) for name in arrays}
    for name, view in views.items():
        if view.values.shape[1] != expected.widths[name]:
            views[name] = _resized(view, name, expected)
        if expected.columns[name] is None and _has_names(view):
            order = "training rows" if expected.precomputed else "columns that it was fitted on"
            warn(
                f"The columns of {view.source} have names ({listing(view.columns or (), 3)}), but "
                "the model was fitted without any, so they are matched by position. They must be "
                f"in the order of the {order}."
            )
    return views


def _has_names(view: Block) -> bool:
    """Whether a view's columns have names that do more than count them."""
    names = [name for name in view.columns or () if not name.startswith(UNNAMED)]
    return bool(names) and not counts_up(names)


def _views_in_table(
    sheet: Sheet, positions: list[int], expected: Expected
) -> dict[str, tuple[Sheet, list[int]]]:
    """The model's views that one table holds, going by its columns' names."""
    if len(expected.widths) == 1:
        return dict.fromkeys(expected.widths, (sheet, positions))
    layout = expected.layout
    has_names = sheet.has_header or sheet.lies_as_before
    if layout and expected.has_kinds and not has_names and len(positions) == layout.width:
        places = layout.views.items()  # as it divided such a table
        return {view: (sheet, np.array(positions)[columns].tolist()) for view, columns in places}
    known = {sheet.names[k].casefold(): k for k in positions} if has_names else {}
    owners: dict[str, str] = {}
    parts = {}
    for view, columns in expected.columns.items():
        names = [name.casefold() for name, _ in origins_of(columns or (), known)]
        found = [name for name in names if name in known]
        if any(name.startswith(f"{view}:".casefold()) for name in known):
            parts[view] = sheet, [k for k in positions if sheet.names[k].startswith(f"{view}:")]
        elif found:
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


def _match_table(sheet: Sheet, positions: list[int], view: str, expected: Expected) -> Block:
    columns = expected.columns[view]
    converters = expected.converters[view]
    if columns is None:
        names = [sheet.names[k] for k in positions]
        if len(names) != len(converters):
            return sheet.block(
                np.empty((len(sheet.grid.rows), len(names))), names
            )  # and is refused
        return read_known_features(
            sheet, names, converters, dict(zip(names, positions, strict=True))
        )
    is_unnamed = not sheet.has_header or all(name.startswith(UNNAMED) for name in columns)
    if is_unnamed and not sheet.lies_as_before:
        places = _by_position(sheet, positions, columns)
        return read_known_features(sheet, columns, converters, places)
    # join_views writes view:column, and a model keeps the part after the colon.
    known = {sheet.names[k].partition(":")[2]: k for k in positions if ":" in sheet.names[k]}
    if expected.precomputed:  # R rewrites the IDs along the top
        spellings = {normalized_id(name): name for name in columns}
        known |= {spellings.get(normalized_id(sheet.names[k]), ""): k for k in positions}
    known |= {sheet.names[k]: k for k in positions}
    folded = {name.casefold() for name in known}
    held = np.array([name.casefold() in folded for name, _ in origins_of(columns, folded)])
    if held.all() or not (expected.allow_absent and held.any()):
        return read_known_features(sheet, columns, converters, known)
    some = read_known_features(
        sheet, list(compress(columns, held)), list(compress(converters, held)), known
    )
    return _with_absent(some, columns, held)


def _with_absent(block: Block, columns: list[str], held: Array) -> Block:
    """`block` has the columns that are `held`, and the others become gaps."""
    warn(
        f"{block.source} lacks {(~held).sum():,} of the model's {len(columns):,} columns, which "
        f"count as missing: {listing(compress(columns, ~held))}."
    )
    frame = pd.DataFrame(dense(block.values)).set_axis(np.flatnonzero(held), axis=1)
    frame = frame.reindex(columns=range(len(columns))).set_axis(columns, axis=1)
    values = frame if isinstance(block.values, pd.DataFrame) else frame.to_numpy()
    return replace(block, values=values, columns=columns)


def _match_array(block: Block, view: str, expected: Expected) -> Block:
    columns = expected.columns[view]
    if columns is None or block.columns in (None, columns):
        return block
    positions = pd.Index(block.columns).get_indexer(columns)
    held = positions >= 0
    if expected.allow_absent and held.any() and not held.all():
        return _with_absent(replace(block, values=block.values[:, positions[held]]), columns, held)
    if (positions < 0).any():
        raise InputError(
            f"{block.source} lacks columns that the model was fitted on: "
            f"{listing(np.array(columns)[positions < 0])}. {ALLOW_ABSENT}"
        )
    return replace(block, values=block.values[:, positions], columns=columns)


def _resized(view: Block, name: str, expected: Expected) -> Block:
    width = expected.widths[name]
    if view.open_ended and expected.precomputed and view.values.shape[1] == width + 1:
        return replace(view, values=view.values[:, 1:])  # without LIBSVM's serial numbers
    if not view.open_ended or expected.precomputed:
        raise InputError(
            f"{view.source} has {view.values.shape[1]} columns of features, but the model's view "
            f"{name!r} has {width}. Check the file, or leave columns out with --drop."
        )
    values = sparse.csr_array(view.values, copy=True)
    values.resize((len(view), width))
    return replace(view, values=values)


def _by_position(sheet: Sheet, positions: list[int], columns: list[str]) -> dict[str, int]:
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
