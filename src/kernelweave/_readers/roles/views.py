"""Reading the views' features, to match those of an earlier model or data set if there is one."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._checks import listing
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.base import fitted_model
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.guesses.layout import counts_up
from kernelweave._readers.roles.columns import UNNAMED
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.features import (
    by_position,
    read_features,
    read_known_features,
    sources_of,
)
from kernelweave._readers.roles.sheet import Sheet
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
            widths = earlier._widths
            return cls(widths, earlier._columns, earlier.precomputed, earlier._layout)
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
