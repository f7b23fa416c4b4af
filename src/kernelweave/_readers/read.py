"""The public readers, which take files on this machine through the three steps."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd
from scipy import sparse

from kernelweave._arrays import dense
from kernelweave._checks import check_choice, listing
from kernelweave._data.settled import Settled, with_settled
from kernelweave._readers.formats.files import FileName, InputError
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.guesses.header import Hints
from kernelweave._readers.opening import open_sources
from kernelweave._readers.roles.annotations import Roles
from kernelweave._readers.roles.assembly import Purpose
from kernelweave._readers.roles.dataset import Dataset, reading_of
from kernelweave._readers.roles.expected import Expected
from kernelweave._readers.roles.features import finished, read_features
from kernelweave._readers.roles.matrices import Views
from kernelweave._readers.roles.rows import refuse_unnoticed_ids
from kernelweave._readers.roles.spare import read_spare
from kernelweave._readers.roles.views import read_views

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
    order: str | int | None = None,
    labelled: bool | str | None = None,
    task: str | None = None,
    precomputed: bool | Mapping[str, bool] | None = None,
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
        as "label", "class" or "target", marks it. A list such as "a,b,c", a range or a pattern
        gives several labels for each sample, from columns of 0 and 1, and `y` is then a frame.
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
    order : str or int, default=None
        A column of dates or numbers that orders the samples in time. In a view it stays a feature.
    labelled : bool, "aside" or None, default=None
        True demands labels, and False passes over them. By default any that exist are read. "aside"
        keeps the samples that have none, and puts the labels in the result's `aside`, not in its
        `y`.
    task : {"classification", "regression"}, default=None
        What the labels are for. By default their values decide.
    precomputed : bool or dict, default=None
        Whether the views are kernels. By default they are if all have the same IDs on both sides,
        and if only some do, those are in the result's `kernels`. ``{view: False}`` exempts a view.
    by_position : bool, default=False
        Whether to match rows by position even though some files have IDs.
    match_ids : bool, default=False
        Whether to match IDs that differ in spelling, or by a prefix or suffix, too.
    raw : bool, default=False
        Whether to keep the tables' words, dates and lists as typed columns of a frame. Otherwise,
        and beside a sparse view, each word becomes a column of 0 and 1. With `like`, that decides.
    like : estimator or Dataset, default=None
        A fitted model or an earlier result, whose views and columns these files must match. They
        are read as its files were, except where an option says otherwise.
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
    if (time is None) != (event is None) or (time is not None and (label_column or task)):
        raise InputError("Survival needs both --time and --event, and no --label-column or --task.")
    expected = None if like is None else Expected.of(like, list(views or ["data"]))
    if expected is not None:
        expected.allow_absent = allow_absent_columns or getattr(like, "allow_absent_columns", False)
        precomputed = expected.precomputed
    features = []
    if isinstance(precomputed, Mapping):
        features = [view for view, is_kernel in precomputed.items() if not is_kernel]
        precomputed = None
    if isinstance(like, Dataset):
        task = like.task
    roles = Roles.of(
        labels, label_column if time is None else time, event, groups, splits, order, labelled
    )
    columns = columns or {}
    hints = Hints(claimed=roles.claimed, raw=raw)
    if len(columns) == 1:
        hints.picked = [str(picked) for picked in columns.values()]
    if expected is not None:
        hints = replace(expected.hints(hints), every_record=roles.wants_no_labels)
    sources = open_sources(data, views or {}, roles, table_options, hints, expected)
    with sources.reporting():
        if not by_position:
            refuse_unnoticed_ids(sources.all_tables)
        annotations = roles.read(sources)
        is_task_open = task is None and event is None and like is None and labelled != "aside"
        if is_task_open and "labels" in annotations:
            sources.refuse_censored_times(annotations["labels"])
        raw = raw and not any(sparse.issparse(view.values) for view in sources.arrays.values())
        if expected is None:
            blocks = Views(read_views(sources, columns, None, raw))
        else:
            blocks = Views.for_model(sources, columns, expected, raw)
    if precomputed is None and any(bundle.precomputed for bundle in sources.bundles):
        precomputed = True
    if precomputed is None:
        blocks = Views.for_training(blocks.tables, features)
        precomputed = False if blocks.tables.keys() & features else None
    matching = "position" if by_position else "loose" if match_ids else "exact"
    purpose = Purpose(task, precomputed, matching, expected, aside=labelled == "aside")
    dataset = blocks.assembled(annotations, purpose)

    reading = reading_of(dataset)
    if expected is None:
        reading.files = [sheet.file_layout() for sheet in sources.tables.values()]
    if expected is None and groups is None and dataset.y is not None:
        reading.spare = read_spare(sources, annotations["labels"], dataset)
    is_whole = list(reading.converters) == ["data"] and data is not None and not columns
    is_whole = is_whole and not dataset.kernels
    reading.is_undivided = is_whole and isinstance(dataset.tables["data"], pd.DataFrame)
    reading.notes += sources.notes()
    if groups is None and sources.whole is not None and "groups" in sources.whole.annotations:
        reading.notes.append(
            "the file's groups are not used; --groups groups keeps each one together"
        )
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
        ``keep``
            The columns to use as features, although they identify the rows or copy the labels.
        ``categorical``
            The columns to read as categories, exactly as they are written.
        ``images``
            The columns of images, whose relative paths start at the table's folder.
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
    sources = open_sources(None, {"data": path}, Roles(), table_options, Hints(raw=raw), None)
    with sources.reporting():
        if sources.tables:
            sheet, positions = sources.features({})["data"]
            block = finished(read_features(sheet, positions, raw, screens=False))
        else:
            block = sources.arrays["data"]
    frame = pd.DataFrame(dense(block.values), columns=block.columns, copy=False)
    if block.ids is not None:
        frame = frame.set_axis(block.ids)
    converters = dict(zip(block.columns or (), block.converters or (), strict=False))
    files = tuple(sheet.file_layout() for sheet in sources.tables.values())
    return with_settled(frame, Settled(converters, files=files))


def _check_options(options: Mapping[str, Any]) -> None:
    unknown = [name for name in options if name not in _TABLE_OPTIONS]
    if unknown:
        raise TypeError(f"{unknown[0]!r} is not an option; they are {listing(_TABLE_OPTIONS, 20)}.")
