"""The files of one data set, opened, and their columns handed out as labels, groups or views."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelweave._checks import listing
from kernelweave._data.join import check_view_name
from kernelweave._readers.formats.block import Block, Bundle, Variables
from kernelweave._readers.formats.dispatch import read_file
from kernelweave._readers.formats.files import Address, InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses.layout import Hints
from kernelweave._readers.guesses.variables import sort_variables
from kernelweave._readers.roles.columns import read_annotation
from kernelweave._readers.roles.sheet import Sheet

FileName = str | os.PathLike[str]
_LABEL_NAMES = ("label", "labels", "class", "target")


class Sources:
    """`tables` and `arrays` hold the views to be, `sides` the files of labels, groups or splits.

    `whole` is the file that was given without a view's name, if it is one of arrays.
    """

    def __init__(
        self,
        data: FileName | None,
        views: Mapping[str, FileName],
        sides: Mapping[str, FileName],
        options: Mapping[str, Any],
        hints: Hints,
        label_column: str | None,
    ) -> None:
        self._options, self._label_column = options, label_column
        self.whole: Bundle | None = None
        self.arrays: dict[str, Block] = {}
        self.bundles: list[Bundle] = []
        self._addresses = {role: Address.of(path) for role, path in sides.items()}
        opened = {role: self._open_one(role, own) for role, own in self._addresses.items()}
        grids = {} if data is None else self._open_whole(Address.of(data))
        for name, path in views.items():
            if check_view_name(name) in (*SIDE_FILES, *grids, *self.arrays):
                raise InputError(f"The name {name!r} is taken; give the view {path} another.")
            address = Address.of(path)
            if isinstance(content := self._open_one(name, address), Grid):
                grids[name] = content
            else:
                self.arrays[name] = content.sole_view()
                self.bundles.append(content)
        if not grids and not self.arrays:
            raise InputError("There is no data. Give one file, or --view NAME=FILE for each view.")
        self._check_scopes([*grids, *self.arrays, *SIDE_FILES, "data"])

        # The labels' IDs show how the views lie, and then the views' IDs how the labels do.
        named = Hints(claimed=[] if label_column is None else [label_column])
        if isinstance(labels := opened.get("labels"), Grid):
            hints.ids |= _ids_of(Sheet(labels, TableOptions.pick("labels", options), named))
        named.ids.update(*map(_ids_of, self.arrays.values()))
        sheets = {}
        for name in sorted(grids, key=lambda name: not grids[name].mentions(label_column)):
            hints.ids |= named.ids
            sheets[name] = Sheet(grids[name], TableOptions.pick(name, options), hints)
            named.ids |= _ids_of(sheets[name])
        self.tables = {name: sheets[name] for name in grids}
        self.sides = {
            role: self._side(role, content, named if role == "labels" else Hints(named.ids))
            for role, content in opened.items()
        }
        self._apply_columns()

    def _open_one(self, name: str, address: Address) -> Grid | Bundle:
        options = TableOptions.pick(name, self._options)
        label = (address.part or self._label_column) if name in SIDE_FILES else self._label_column
        content = open_file(address, options, label)
        if isinstance(content, Bundle):
            return content
        if len(content) > 1:
            raise InputError(
                f"{address.path} has the sheets {listing(content, 20)}. Name one, as in "
                f"{address.path}:{next(iter(content))}"
            )
        return next(iter(content.values()))

    def _open_whole(self, address: Address) -> dict[str, Grid]:
        label = None if "labels" in self._addresses else self._label_column
        content = open_file(address, TableOptions.pick("data", self._options), label)
        if isinstance(content, Bundle):
            self.whole = content
            self.bundles.append(content)
            self.arrays |= content.views
            return {}
        taken = [own.part for own in self._addresses.values() if own.path == address.path]
        grids = {name: grid for name, grid in content.items() if name not in taken}
        return {"data": next(iter(grids.values()))} if len(grids) == 1 else grids

    def _side(self, role: str, content: Grid | Bundle, hints: Hints) -> Sheet | Bundle:
        if isinstance(content, Bundle):
            return content
        return Sheet(content, TableOptions.pick(role, self._options), hints)

    def _check_scopes(self, scopes: list[str]) -> None:
        for option, value in self._options.items():
            for scope in value if isinstance(value, Mapping) else ():
                if scope is not None and scope not in scopes:
                    raise InputError(
                        f"--{option.replace('_', '-')} names {scope!r}, which is none of "
                        f"{listing(scopes[:-1], 20)}."
                    )

    @property
    def sheets(self) -> list[Sheet]:
        sides = [side for side in self.sides.values() if isinstance(side, Sheet)]
        return [*self.tables.values(), *sides]

    def _apply_columns(self) -> None:
        """Drop columns, and refuse a flag that names a column which no table has."""
        found: dict[tuple[str, str], bool] = {}
        for sheet in self.sheets:
            own = sheet.options
            asked = [("drop", columns) for columns in own.drop]
            asked += [("categorical", columns) for columns in own.categorical]
            if str(own.id_column).casefold() != "none":
                asked.append(("id-column", str(own.id_column)))
            for flag, columns in asked:
                positions = sheet.select(columns)
                found[flag, columns] = found.get((flag, columns), False) or bool(positions)
                sheet.spent.update(positions if flag == "drop" else ())
        for (flag, columns), exists in found.items():
            if not exists:
                raise InputError(f"--{flag} {columns}: {self._no_column()}")
        if self._options.get("drop") and not self.tables:
            raise InputError("--drop leaves out columns of tables, and none of the views is one.")

    def _no_column(self) -> str:
        held = [f"{sheet.source} has {listing(sheet.names, 8)}" for sheet in self.sheets]
        held += [
            f"{own.source} has {listing(own.annotations, 8) or 'none'}" for own in self.bundles
        ]
        return f"there is no such column. {'; '.join(held)}."

    def column(self, flag: str, name: str, numeric: bool = True) -> Block:
        """A column of the labels' file or of any view's, which then is no feature."""
        labels = self.sides.get("labels")
        for source in ([] if labels is None else [labels]) + [*self.tables.values(), *self.bundles]:
            if isinstance(source, Bundle) and name in source.annotations:
                return source.annotations[name]
            if isinstance(source, Sheet) and (position := source.position(name)) is not None:
                return self._spend(source, position, numeric)
        raise InputError(f"--{flag} {name}: {self._no_column()}")

    def _spend(self, sheet: Sheet, position: int, numeric: bool) -> Block:
        sheet.spent.add(position)
        name = sheet.header[position]
        for other in self.tables.values():  # a copy of the labels in a view would give them away
            copy = None if not name or name.isdigit() else other.position(name, by_number=False)
            if copy is not None and copy not in other.spent:
                other.spent.add(copy)
                other.notes.append(f"column {name!r} is not used as a feature")
        return read_annotation(sheet, position, numeric)

    def side(self, role: str, numeric: bool = True) -> Block:
        """The one column of a file of labels or groups."""
        source = self.sides[role]
        if isinstance(source, Bundle):
            return source.annotation(self._addresses[role].part)
        positions = source.unspent()
        positions = [k for k in positions if len(set(source.text(k))) > 1] or positions
        usual = [k for k in positions if source.names[k].casefold() in _LABEL_NAMES]
        if len(positions) != 1 and (role != "labels" or len(usual) != 1):
            remedy = "Name one with --label-column" if role == "labels" else "Keep one beside IDs"
            raise InputError(
                f"{source.source} has {len(positions)} columns that could be the {role}: "
                f"{listing((source.names[k] for k in positions), 12)}. {remedy}."
            )
        return self._spend(source, (usual or positions)[0], numeric)

    def labels(self) -> Block | None:
        is_named = isinstance(self.sides.get("labels"), Bundle) and self._addresses["labels"].part
        if self._label_column is not None and not is_named:
            return self.column("label-column", self._label_column)
        if "labels" in self.sides:
            return self.side("labels")
        if own := [bundle.annotation(bundle.label) for bundle in self.bundles if bundle.label]:
            for other in own[1:]:
                if not np.array_equal(other.values, own[0].values):
                    raise InputError(
                        f"{own[0].source} and {other.source} hold different labels, so their rows "
                        "cannot be the same samples. Put them in one order, or use --labels."
                    )
            first = next(bundle for bundle in self.bundles if bundle.label)
            if first.notes:
                first.notes.append(f"the labels are {first.label}")
            return own[0]
        for sheet in self.tables.values():
            usual = [k for k in sheet.unspent() if sheet.names[k].casefold() in _LABEL_NAMES]
            if len(usual) == 1:
                sheet.notes.append(f"the labels are column {sheet.names[usual[0]]!r}")
                return self._spend(sheet, usual[0], numeric=True)
        return None

    def refuse_without_labels(self) -> None:
        held = self._no_column().partition(". ")[2]
        raise InputError(
            f"There are no labels. Give a file with --labels, or name a column with "
            f"--label-column (by name or number, or last). {held}"
        )


def _ids_of(table: Sheet | Block) -> set[str]:
    return set() if table.ids is None or table.numbered else set(table.ids)


def open_file(
    address: Address, options: TableOptions, label: str | None
) -> dict[str, Grid] | Bundle:
    content = read_file(address, options)
    if isinstance(content, Variables):
        return sort_variables(address, content, options, label)
    return content
