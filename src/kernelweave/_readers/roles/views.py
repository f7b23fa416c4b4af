"""Cutting opened files into views: freely, or as an earlier model or data set had them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._checks import listing
from kernelweave._data.join import check_view_name
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.features import (
    by_position,
    read_features,
    read_known_features,
    sources_of,
)
from kernelweave._readers.roles.sheet import UNNAMED, Sheet
from kernelweave._readers.roles.sources import Sources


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
            widths = {name: table.shape[1] for name, table in earlier._tables.items()}
            return cls(widths, earlier._columns, earlier.precomputed, earlier._layout)
        earlier._check_fitted()
        layout = earlier._layout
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
            view: None if own == [str(k) for k in range(len(own))] else own
            for view, own in names.items()
        }
        return cls({view: len(own) for view, own in names.items()}, columns, False, layout)

    def source_names(self) -> set[str]:
        """Whatever a table might call these columns."""
        names = {name for own in self.columns.values() for name in own or ()}
        return names | {name.partition("=")[0] for name in names}


def cut_views(
    sources: Sources, columns: Mapping[str, Any], expected: Expected | None
) -> dict[str, Block]:
    parts = {name: (sheet, sheet.unspent()) for name, sheet in sources.tables.items()}
    arrays = dict(sources.arrays)
    if columns:
        if "data" not in parts:
            raise InputError("--columns divides one table into views: give it without --view.")
        whole = parts.pop("data")[0]
        parts = {
            check_view_name(n): (whole, _picked(whole, n, own)) for n, own in columns.items()
        } | parts
        used = {k for sheet, positions in parts.values() if sheet is whole for k in positions}
        if unused := [whole.names[k] for k in whole.unspent() if k not in used]:
            whole.notes.append(f"in no view: {listing(unused)}")
    for name, (sheet, positions) in list(parts.items()):
        if not positions:  # a workbook's sheet of labels, say
            del parts[name]
            sheet.notes.append("no features")
    if not parts and not arrays:
        raise InputError(f"{sources.sheets[0].source} has no columns left to use as features.")
    if expected is None:
        return arrays | {name: read_features(*part) for name, part in parts.items()}

    if len(expected.widths) == 1 and list(arrays) == ["data"]:
        arrays = dict.fromkeys(expected.widths, arrays["data"])
    if "data" in parts and "data" not in expected.widths:
        parts |= _spread(*parts.pop("data"), expected)
    if unknown := [name for name in (*arrays, *parts) if name not in expected.widths]:
        raise InputError(
            f"The model has no view {unknown[0]!r}; its views are {listing(expected.widths, 20)}."
        )
    views = {name: _known_table(*part, expected.columns[name]) for name, part in parts.items()}
    views |= {name: _known_array(own, expected.columns[name]) for name, own in arrays.items()}
    for name, view in views.items():
        if view.values.shape[1] != expected.widths[name]:
            views[name] = _fitted_to(view, name, expected.widths[name])
    return views


def _picked(sheet: Sheet, name: str, columns: Any) -> list[int]:
    if isinstance(columns, list | tuple):
        return [k for column in columns for k in _picked(sheet, name, column)]
    positions = sheet.select(str(columns)) or sheet.select(f"{columns}*")
    if not (positions := [k for k in positions if k not in sheet.spent]):
        raise InputError(
            f"--columns {name}={columns} matches no feature of {sheet.source}, whose columns are "
            f"{listing(sheet.names, 8)}. Give a prefix, a range such as 2-10, or a list of names."
        )
    return positions


def _spread(
    sheet: Sheet, positions: list[int], expected: Expected
) -> dict[str, tuple[Sheet, list[int]]]:
    """The model's views that one table holds, going by its columns' names."""
    if len(expected.widths) == 1:
        return dict.fromkeys(expected.widths, (sheet, positions))
    known = {sheet.names[k].casefold(): k for k in positions} if sheet.named else {}
    owners: dict[str, str] = {}
    parts = {}
    for view, columns in expected.columns.items():
        names = [name.casefold() for name, _ in sources_of(columns or (), known)]
        if any(name.startswith(f"{view}:".casefold()) for name in known):
            parts[view] = sheet, [k for k in positions if sheet.names[k].startswith(f"{view}:")]
        elif found := [name for name in names if name in known]:
            if all(owners.setdefault(name, view) != view for name in found):
                parts.clear()  # the same names in two views: which is meant?
                break
            owners |= dict.fromkeys(found, view)
            parts[view] = sheet, positions
    if not parts:
        raise InputError(
            f"The columns of {sheet.source} do not show which of the model's views "
            f"({listing(expected.widths, 20)}) they are. Use --view NAME=FILE, or --columns."
        )
    return parts


def _known_table(sheet: Sheet, positions: list[int], columns: list[str] | None) -> Block:
    if columns is None:
        return read_features(sheet, positions)
    if not sheet.named or all(name.startswith(UNNAMED) for name in columns):
        return read_known_features(sheet, columns, by_position(sheet, positions, columns))
    # join_views writes view:column, and a model keeps the part after the colon.
    known = {sheet.names[k].partition(":")[2]: k for k in positions if ":" in sheet.names[k]}
    return read_known_features(sheet, columns, known | {sheet.names[k]: k for k in positions})


def _known_array(block: Block, columns: list[str] | None) -> Block:
    if columns is None or block.columns in (None, columns):
        return block
    positions = pd.Index(block.columns).get_indexer(columns)
    if (positions < 0).any():
        raise InputError(
            f"{block.source} lacks columns that the model was fitted on: "
            f"{listing(np.array(columns)[positions < 0])}."
        )
    return replace(block, values=block.values[:, positions], columns=columns)


def _fitted_to(view: Block, name: str, width: int) -> Block:
    if not view.open_ended:
        raise InputError(
            f"{view.source} has {view.values.shape[1]} columns of features, but the model's view "
            f"{name!r} has {width}. Check the file, or leave columns out with --drop."
        )
    values = sparse.csr_array(view.values, copy=True)
    values.resize((len(view), width))
    return replace(view, values=values)
