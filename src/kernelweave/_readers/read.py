"""The public readers, which take files on this machine through the three steps."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd
from scipy import sparse

from kernelweave._checks import check_choice, listing
from kernelweave._data.join import check_view_name
from kernelweave._readers.formats.block import Block, Bundle, Variables
from kernelweave._readers.formats.dispatch import read_file
from kernelweave._readers.formats.files import Address, InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions, check_scopes
from kernelweave._readers.guesses.header import Hints
from kernelweave._readers.guesses.variables import sort_variables
from kernelweave._readers.roles.assembly import assemble
from kernelweave._readers.roles.columns import Sources
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.rows import refuse_unnoticed_ids
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.values import read_columns
from kernelweave._readers.roles.views import Expected, read_views

FileName = str | os.PathLike[str]
_TABLE_OPTIONS = [field.name for field in fields(TableOptions) if field.name != "scope"]


def read_data(
    data: FileName | None = None,
    *,
    views: Mapping[str, FileName] | None = None,
    labels: FileName | None = None,
    label_column: str | int | None = None,
    time: str | int | None = None,
    event: str | int | None = None,
    columns: Mapping[str, Any] | None = None,
    groups: FileName | int | None = None,
    splits: FileName | None = None,
    labelled: bool | str | None = None,
    task: str | None = None,
    precomputed: bool | None = None,
    by_position: bool = False,
    match_ids: bool = False,
    raw: bool = False,
    like: Any = None,
    allow_absent_columns: bool = False,
    **table_options: Any,
) -> Dataset:
    """Read views, labels and groups from files, and match their rows.

    Tables (CSV, TSV, Excel, Parquet), NumPy, LIBSVM, MATLAB, AnnData and MuData files are told
    apart by their extension. ``FILE:PART`` names one sheet, variable or modality.

    Parameters
    ----------
    data : str or path-like, default=None
        One file that holds everything.
    views : dict, default=None
        The name and the file of each view.
    labels : str or path-like, default=None
        The file of labels.
    label_column : str or int, default=None
        The labels' column or variable, by name or by number from 1. By default a usual name, such
        as "label", "class" or "target", marks it.
    time : str or int, default=None
        For survival, the column of times. It needs `event`, and excludes `label_column` and `task`.
    event : str or int, default=None
        For survival, the column that says whether the event was observed.
    columns : dict, default=None
        Each view's name and its columns in `data`: a prefix, a range such as "2-10", or a list.
    groups : str, int or path-like, default=None
        A column, or a file, that says which samples belong together.
    splits : str or path-like, default=None
        A column, or a file of columns, that holds "train" and "test", or each sample's fold.
    labelled : bool, "aside" or None, default=None
        True demands labels, and False passes over them. By default any that exist are read. "aside"
        keeps the samples that have none, and puts the labels in the result's `aside`, not in its
        `y`.
    task : {"classification", "regression"}, default=None
        What the labels are for. By default their values decide.
    precomputed : bool, default=None
        Whether the views are kernels. By default they are if they have the same IDs on both sides.
    by_position : bool, default=False
        Whether to match rows by position even though some files have IDs.
    match_ids : bool, default=False
        Whether to match IDs that differ in spelling, or by a prefix or suffix, too.
    raw : bool, default=False
        Whether to keep the tables' words, dates and lists as typed columns of a frame. Otherwise,
        and beside a sparse view, each word becomes a column of 0 and 1. With `like`, that decides.
    like : estimator or Dataset, default=None
        A fitted model or an earlier result, whose views and columns these files must match.
    allow_absent_columns : bool, default=False
        Whether the columns of `like` that a file lacks count as missing. A model's own setting of
        this name also allows it.
    **table_options : dict
        How the tables are written, with the options of `read_table`. Each is one value, or a dict
        by view name, as in ``header={"rna": False}``.

    Returns
    -------
    dataset : Dataset
        The views, labels and groups, in one order. Samples without a label are left out, and the
        rest are sorted by ID, unless `like` is given.

    Raises
    ------
    InputError
        If a file is faulty or could be read in two ways. The message names a flag of the command
        line, such as ``--id-column mrna=1``; here that is ``id_column={"mrna": 1}``.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame.rename("s{:03}".format).rename_axis("sample")
    >>> iris.filter(like="sepal").to_csv("sepal.csv")
    >>> iris.filter(like="petal").to_csv("petal.csv")
    >>> iris["target"].to_csv("labels.csv")
    >>> data = kw.read_data(views={"sepal": "sepal.csv", "petal": "petal.csv"}, labels="labels.csv")
    >>> data.X.shape, list(data.views), data.task
    ((150, 4), ['sepal', 'petal'], 'classification')
    """
    _check_options(table_options)
    check_choice("task", task, (None, "classification", "regression"))
    aside, demanded = labelled == "aside", None if labelled in (None, "aside") else bool(labelled)
    expected = None if like is None else Expected.of(like, list(views or ["data"]))
    if expected is not None:
        expected.allow_absent = allow_absent_columns or getattr(like, "allow_absent_columns", False)
    if (time is None) != (event is None) or (time is not None and (label_column or task)):
        raise InputError("Survival needs both --time and --event, and no --label-column or --task.")
    label_column = label_column if time is None else time
    label = None if label_column is None else str(label_column)
    extras = {"groups": groups, "splits": splits}
    wanted = {role: str(value) for role, value in extras.items() if value is not None}
    files = {role: found for role, name in wanted.items() if (found := Address.find(name))}
    claimed = [name for role, name in wanted.items() if role not in files]
    if labels is not None:
        files["labels"] = Address.of(labels)
    elif label is not None:
        claimed += [label, *[str(event)] * (event is not None)]
    hints = Hints(claimed=claimed, raw=raw or bool(expected and expected.kinds))
    hints.features = () if expected is None else expected.source_names()
    hints.picked = [str(picked) for picked in (columns or {}).values() if len(columns or ()) == 1]
    sources = _open_sources(data, views or {}, files, table_options, hints, label)
    annotations: dict[str, Block] = {}
    with sources.reporting():
        if not by_position:
            refuse_unnoticed_ids(sources.all_tables)
        if "groups" in files:
            annotations["groups"] = sources.side("groups")
        elif "groups" in wanted:
            annotations["groups"] = sources.column("groups", wanted["groups"])
        if "splits" in wanted:
            annotations |= _read_splits(sources, wanted["splits"])
        if event is not None:
            annotations["event"] = sources.column("event", str(event))
        if (block := sources.labels(label, demanded)) is not None:
            annotations["labels"] = block
            if event is None and not aside:
                sources.warn_of_censoring(block)
        elif event is not None:
            del annotations["event"]
        raw = raw and not any(sparse.issparse(view.values) for view in sources.arrays.values())
        blocks = read_views(sources, columns or {}, expected, raw)
    if expected is not None:
        precomputed = expected.precomputed
    elif precomputed is None and any(bundle.precomputed for bundle in sources.bundles):
        precomputed = True
    if isinstance(like, Dataset):
        task = like.task
    matching = "position" if by_position else "loose" if match_ids else "exact"
    dataset = assemble(blocks, annotations, task, precomputed, matching, expected, aside)
    is_whole = list(dataset._widths) == ["data"] and data is not None and not columns
    dataset._undivided = is_whole and isinstance(dataset.tables["data"], pd.DataFrame)
    if len(orders := {sheet.date_order for sheet in sources.tables.values()} - {None}) == 1:
        dataset.date_order = orders.pop()
    notes = sources.notes()
    if groups is None and sources.whole is not None and "groups" in sources.whole.annotations:
        notes.append("the file's groups are not used; --groups groups keeps each one together")
    dataset._notes += notes
    return dataset


def read_table(path: FileName, *, raw: bool = False, **table_options: Any) -> pd.DataFrame:
    r"""Read one file as a frame.

    Parameters
    ----------
    path : str or path-like
        A file in any format that `read_data` takes.
    raw : bool, default=False
        Whether to keep the columns' types: words as strings, dates as datetime64, and lists of
        numbers as arrays. Otherwise a column of words becomes columns of 0 and 1.
    **table_options : dict
        How the table is written, where that should not be guessed.

        ``id_column``
            The column of sample IDs, by name or by number from 1, or "none".
        ``drop``
            The columns to leave out.
        ``categorical``
            The columns to read as categories, exactly as they are written.
        ``missing``
            Further spellings of a missing value, such as -999.
        ``header``
            Whether the first row holds names, as True or False.
        ``samples_in``
            Whether the samples are in "rows" or in "columns".
        ``skip_rows``
            The number of lines to pass over at the top.
        ``separator``
            The character between cells, or "tab", "comma", "semicolon" or "space".
        ``decimal``
            The decimal mark, "point" or "comma".
        ``date_order``
            Whether dates such as 03/04/2020 are "day-first" or "month-first".
        ``encoding``
            The encoding of a text file, which is "utf-8" by default.

    Returns
    -------
    table : DataFrame
        The samples in the file's order, indexed by their IDs if it has any.

    Raises
    ------
    InputError
        If the file is faulty or could be read in two ways.

    Examples
    --------
    >>> import kernelweave as kw
    >>> with open("clinic.csv", "w") as file:
    ...     print("sample;age;dose", "s1;61;0,5", "s2;-999;1,25", sep="\n", file=file)
    >>> table = kw.read_table("clinic.csv", missing=-999)
    >>> table.loc["s2"].to_dict()
    {'age': nan, 'dose': 1.25}
    """
    _check_options(table_options)
    sources = _open_sources(None, {"data": path}, {}, table_options, Hints(raw=raw), None)
    with sources.reporting():
        if raw and sources.tables:
            sheet, positions = sources.features({})["data"]
            names = [sheet.names[k] for k in positions]
            block = sheet.block(read_columns(sheet, positions, raw), names)
        else:
            block = read_views(sources, {}, None, raw)["data"]
    values = block.values.toarray() if sparse.issparse(block.values) else block.values
    frame = pd.DataFrame(values, columns=block.columns, copy=False)
    return frame if block.ids is None else frame.set_axis(block.ids)


def _open_sources(
    data: FileName | None,
    views: Mapping[str, FileName],
    side_files: Mapping[str, Address],
    options: Mapping[str, Any],
    hints: Hints,
    label: str | None,
) -> Sources[Sheet]:
    """Open every file. `label` is the labels' column or variable, if the user named it."""
    sides = {role: _open_one(role, file, options, label) for role, file in side_files.items()}
    grids: dict[str, Grid] = {}
    whole = None
    if data is not None:
        address = Address.of(data)
        content = _open("data", address, options, None if "labels" in sides else label)
        if isinstance(content, Bundle):
            whole = content
        else:
            taken = [file.part for file in side_files.values() if file.path == address.path]
            grids = {name: grid for name, grid in content.items() if name not in taken}
            grids = {"data": next(iter(grids.values()))} if len(grids) == 1 else grids
    bundles, arrays = ([], {}) if whole is None else ([whole], dict(whole.views))
    for name, path in views.items():
        if check_view_name(name) in (*SIDE_FILES, *grids, *arrays):
            raise InputError(f"The name {name!r} is taken; give the view {path} another.")
        if isinstance(view := _open_one(name, Address.of(path), options, label), Grid):
            grids[name] = view
        else:
            arrays[name] = view.sole_view()
            bundles.append(view)
    if not grids and not arrays:
        raise InputError("There is no data. Give one file, or --view NAME=FILE for each view.")
    check_scopes(options, [*grids, *arrays])

    # The labels' IDs show which way the views lie, and then the views' IDs show it for the labels.
    for_labels = Hints(claimed=[] if label is None else [label])
    if isinstance(labels := sides.get("labels"), Grid):
        sheet = Sheet(labels, TableOptions.pick("labels", options), for_labels)
        hints.ids |= _ids_of(sheet) | sheet.possible_ids
    for_labels.ids.update(*map(_ids_of, arrays.values()))
    sheets = {}
    for name in sorted(grids, key=lambda name: not grids[name].mentions(label)):
        hints.ids |= for_labels.ids
        sheets[name] = Sheet(grids[name], TableOptions.pick(name, options), hints)
        for_labels.ids |= _ids_of(sheets[name])
    tables: dict[str, Sheet | Bundle] = {}
    for role, side in sides.items():
        if isinstance(side, Bundle):
            tables[role] = replace(side, part=side_files[role].part)
        else:
            hints = for_labels if role == "labels" else Hints(for_labels.ids)
            tables[role] = Sheet(side, TableOptions.pick(role, options), hints)
    sources = Sources({name: sheets[name] for name in grids}, tables, arrays, bundles, whole)
    if options.get("drop") and not sheets:
        raise InputError("--drop leaves out columns of tables, and none of the views is one.")
    return sources


def _open(
    name: str, file: Address, options: Mapping[str, Any], label: str | None
) -> dict[str, Grid] | Bundle:
    chosen = TableOptions.pick(name, options)
    if isinstance(content := read_file(file, chosen), Variables):
        label = (file.part or label) if name in SIDE_FILES else label
        return sort_variables(file, content, chosen, label)
    return content


def _open_one(
    name: str, file: Address, options: Mapping[str, Any], label: str | None
) -> Grid | Bundle:
    if isinstance(content := _open(name, file, options, label), Bundle):
        return content
    if len(content) > 1:
        raise InputError(
            f"{file.path} has the sheets {listing(content, 20)}. Name one, as in "
            f"{file.path}:{next(iter(content))}"
        )
    return next(iter(content.values()))


def _ids_of(table: Sheet | Block) -> set[str]:
    return set() if table.ids is None or table.numbered else set(table.ids)


def _read_splits(sources: Sources[Sheet], name: str) -> dict[str, Block]:
    side = sources.sides.get("splits")
    if side is None:
        return {f"splits:{name}": sources.column("splits", name)}
    if isinstance(side, Bundle):
        return {f"splits:{side.part or name}": side.annotation()}
    return {f"splits:{side.names[k]}": side.annotation(k, "splits") for k in side.free()}


def _check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _TABLE_OPTIONS]:
        raise TypeError(f"{unknown[0]!r} is not an option; they are {listing(_TABLE_OPTIONS, 20)}.")
