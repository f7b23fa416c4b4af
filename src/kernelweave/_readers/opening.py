"""Opening the files of one read, each with what the others show of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernelweave._checks import listing
from kernelweave._data.join import check_view_name
from kernelweave._readers.formats.block import Block, Bundle, Variables
from kernelweave._readers.formats.dispatch import read_file
from kernelweave._readers.formats.files import Address, FileName, InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import SIDE_FILES, Precedent, TableOptions, check_scopes
from kernelweave._readers.guesses.header import Hints
from kernelweave._readers.guesses.variables import sort_variables
from kernelweave._readers.roles.annotations import Roles
from kernelweave._readers.roles.columns import Sources
from kernelweave._readers.roles.expected import Expected
from kernelweave._readers.roles.sheet import Sheet


@dataclass
class _Opener:
    """Turns files into grids and bundles. `label` is the labels' column or variable, if named."""

    options: Mapping[str, object]
    label: str | None
    expected: Expected | None

    def all_of(self, name: str, file: Address) -> dict[str, Grid] | Bundle:
        options = TableOptions.pick(name, self.options)
        precedent = Precedent()
        if self.expected is not None and name not in SIDE_FILES:
            precedent = self.expected.precedent(name)
        content = read_file(file, options, precedent)
        if isinstance(content, Bundle):
            return content
        if isinstance(content, Variables):
            label = (file.part or self.label) if name in SIDE_FILES else self.label
            return sort_variables(file, content, options, label)
        return {name: replace(grid, folder=file.path.parent) for name, grid in content.items()}

    def one_of(self, name: str, file: Address) -> Grid | Bundle:
        content = self.all_of(name, file)
        if isinstance(content, Bundle):
            return content
        if len(content) > 1:
            raise InputError(
                f"{file.path} has the sheets {listing(content, 20)}. Name one, as in "
                f"{file.path}:{next(iter(content))}"
            )
        return next(iter(content.values()))


def open_sources(
    data: FileName | None,
    views: Mapping[str, FileName],
    roles: Roles,
    options: Mapping[str, object],
    hints: Hints,
    expected: Expected | None,
) -> Sources[Sheet]:
    opener = _Opener(options, roles.label, expected)
    sides = {role: opener.one_of(role, file) for role, file in roles.files.items()}
    grids: dict[str, Grid] = {}
    whole = None
    if data is not None:
        address = Address.of(data)
        for_data = replace(opener, label=None) if "labels" in sides else opener
        content = for_data.all_of("data", address)
        if isinstance(content, Bundle):
            whole = content
        else:
            taken = [file.part for file in roles.files.values() if file.path == address.path]
            grids = {name: grid for name, grid in content.items() if name not in taken}
            grids = {"data": next(iter(grids.values()))} if len(grids) == 1 else grids
    bundles = [] if whole is None else [whole]
    arrays = {} if whole is None else dict(whole.views)
    for name, path in views.items():
        if check_view_name(name) in (*SIDE_FILES, *grids, *arrays):
            raise InputError(f"The name {name!r} is taken; give the view {path} another.")
        view = opener.one_of(name, Address.of(path))
        if isinstance(view, Grid):
            grids[name] = view
        else:
            arrays[name] = view.sole_view()
            bundles.append(view)
    if not grids and not arrays:
        raise InputError("There is no data. Give one file, or --view NAME=FILE for each view.")
    check_scopes(options, [*grids, *arrays])

    # The labels' IDs show which way the views lie, and then the views' IDs show it for the labels.
    for_labels = Hints(claimed=[] if roles.label is None else [roles.label])
    labels = sides.get("labels")
    if isinstance(labels, Grid):
        sheet = Sheet(labels, TableOptions.pick("labels", options), for_labels)
        hints.ids |= _ids_of(sheet) | sheet.possible_ids
    for_labels.ids.update(*map(_ids_of, arrays.values()))
    sheets = {}
    for name in sorted(grids, key=lambda name: not grids[name].mentions(roles.label)):
        hints.ids |= for_labels.ids
        own = hints if expected is None else replace(hints, earlier=expected.file(name))
        sheets[name] = Sheet(grids[name], TableOptions.pick(name, options), own)
        for_labels.ids |= _ids_of(sheets[name])
    tables: dict[str, Sheet | Bundle] = {}
    for role, side in sides.items():
        if isinstance(side, Bundle):
            tables[role] = replace(side, part=roles.files[role].part)
        else:
            own = for_labels if role == "labels" else Hints(for_labels.ids)
            tables[role] = Sheet(side, TableOptions.pick(role, options), own)
    sources = Sources({name: sheets[name] for name in grids}, tables, arrays, bundles, whole)
    if options.get("drop") and not sheets:
        raise InputError("--drop leaves out columns of tables, and none of the views is one.")
    return sources


def _ids_of(table: Sheet | Block) -> set[str]:
    return set() if table.ids is None or table.numbered else set(table.ids)
