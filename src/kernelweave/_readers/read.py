"""The public readers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._checks import check_choice, listing
from kernelweave._readers.formats.block import Block, Bundle
from kernelweave._readers.formats.files import Address
from kernelweave._readers.guesses.layout import Hints
from kernelweave._readers.roles.assembly import assemble, refuse_unnoticed_ids
from kernelweave._readers.roles.columns import read_annotation
from kernelweave._readers.roles.dataset import Dataset
from kernelweave._readers.roles.sources import FileName, Sources
from kernelweave._readers.roles.views import Expected, cut_views

_TABLE_OPTIONS = (
    *("id_column", "drop", "categorical", "missing", "header", "samples_in", "skip_rows"),
    *("separator", "decimal", "encoding"),
)


def read_data(
    data: FileName | None = None,
    *,
    views: Mapping[str, FileName] | None = None,
    labels: FileName | None = None,
    label_column: str | int | None = None,
    columns: Mapping[str, Any] | None = None,
    groups: FileName | int | None = None,
    splits: FileName | None = None,
    labelled: bool | None = None,
    task: str | None = None,
    precomputed: bool | None = None,
    by_position: bool = False,
    like: Any = None,
    **table_options: Any,
) -> Dataset:
    """Read views, labels and groups from files, and match their rows.

    Tables (CSV, TSV, Excel, Parquet), NumPy, LIBSVM, MATLAB, AnnData and MuData files are told
    apart by their extension. ``FILE:PART`` names one sheet, variable or modality. Whatever is
    ambiguous raises a ValueError that names a flag, such as ``--id-column mrna=1``; here that
    is ``id_column={"mrna": 1}``. docs/data.md has the rules.

    Parameters
    ----------
    data : one file that holds everything
    views : dict of view name to file
    labels : the file of labels
    label_column : the labels' column or variable, by name or by number from 1
    columns : dict of view name to columns of `data`: a prefix, a range such as "2-10", or a list
    groups : a column, or a file, that says which samples belong together
    splits : a column, or a file of columns, that holds train and test, or each sample's fold
    labelled : True demands labels, and False passes over them; by default any that exist are read
    task : "classification" or "regression"; by default the labels decide
    precomputed : whether the views are kernels; by default, if they have IDs on both sides
    by_position : match rows by position even though some files have IDs
    like : a fitted model or an earlier result, whose views and columns these files must match
    **table_options : `id_column`, `drop`, `categorical`, `missing`, `header`, `samples_in`,
        `skip_rows`, `separator`, `decimal`, `encoding`; each one value, or a dict by view name

    Returns
    -------
    An object with `X`, `y`, `views`, `groups`, `splits`, `ids`, `task` and `precomputed`. Samples
    without a label are left out, and the rest are sorted by ID, unless `like` is given.
    """
    _check_options(table_options)
    check_choice("task", task, (None, "classification", "regression"))
    expected = None if like is None else Expected.of(like)
    label = None if label_column is None else str(label_column)
    extras = {"groups": groups, "splits": splits}
    wanted = {role: str(value) for role, value in extras.items() if value is not None}
    files: dict[str, FileName] = {role: own for role, own in wanted.items() if Address.find(own)}
    named = [name for role, name in wanted.items() if role not in files]
    if labels is not None:
        files["labels"] = labels
    elif label is not None:
        named.append(label)
    hints = Hints(claimed=named, features=() if expected is None else expected.source_names())
    sources = Sources(data, views or {}, files, table_options, hints, label)
    if not by_position:
        refuse_unnoticed_ids(sources.sheets)

    annotations: dict[str, Block] = {}
    if "groups" in wanted:
        annotations["groups"] = (
            sources.side("groups", numeric=False)
            if "groups" in files
            else sources.column("groups", wanted["groups"], numeric=False)
        )
    if "splits" in wanted:
        annotations |= _read_splits(sources, wanted["splits"])
    if labelled is False:
        if label is not None:
            sources.column("label-column", label, numeric=False)
    elif (found := sources.labels()) is not None:
        annotations["labels"] = found
    elif labelled:
        sources.refuse_without_labels()
    blocks = cut_views(sources, columns or {}, expected)
    if expected is not None:
        precomputed = expected.precomputed
    elif precomputed is None and sources.whole is not None and sources.whole.precomputed:
        precomputed = True
    if isinstance(like, Dataset):
        task = like.task
    dataset = assemble(blocks, annotations, task, precomputed, by_position, expected)
    told: list[Any] = [*sources.sheets, *sources.bundles]
    by_source: dict[str, dict[str, None]] = {}  # a file or a column may serve more than once
    for own in told:
        by_source.setdefault(own.source, {}).update(dict.fromkeys(own.notes))
    notes = [f"{source}: {'; '.join(own)}" for source, own in by_source.items() if own]
    if groups is None and sources.whole is not None and "groups" in sources.whole.annotations:
        notes.append("the file's groups are not used; --groups groups keeps each one together")
    return replace(dataset, _notes=dataset._notes + notes)


def read_table(path: FileName, **table_options: Any) -> pd.DataFrame:
    """One file as a frame of numbers, in the file's order, indexed by sample ID if it has any.

    It takes the table options of `read_data`, and a column of words becomes columns of 0 and 1.
    """
    _check_options(table_options)
    sources = Sources(None, {"data": path}, {}, table_options, Hints(), None)
    block = cut_views(sources, {}, None)["data"]
    values = block.values if isinstance(block.values, np.ndarray) else block.values.toarray()
    return pd.DataFrame(values, block.ids, block.columns, copy=False)


def _read_splits(sources: Sources, name: str) -> dict[str, Block]:
    side = sources.sides.get("splits")
    if side is None:
        return {f"splits:{name}": sources.column("splits", name, numeric=False)}
    if isinstance(side, Bundle):
        part = Address.of(name).part
        return {f"splits:{part or name}": side.annotation(part)}
    return {f"splits:{side.names[k]}": read_annotation(side, k, False) for k in side.unspent()}


def _check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _TABLE_OPTIONS]:
        raise TypeError(f"{unknown[0]!r} is not an option; they are {listing(_TABLE_OPTIONS, 20)}.")
