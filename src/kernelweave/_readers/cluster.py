"""Parquet files and folders, read and matched by sample ID on a Dask cluster."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from kernelweave._checks import counted, listing
from kernelweave._data.join import check_view_name
from kernelweave._data.matching import normalized_id
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.formats.parquet import index_columns
from kernelweave._readers.formats.parquet_parts import Column, Part, find_parts
from kernelweave._readers.guesses.layout import is_id_name
from kernelweave._readers.roles.assembly import FEW_CLASSES

# Features are named view:column, so none can be mistaken for these.
ID, LABEL, GROUP = "id", "label", "group"
_UNNAMED_INDEXES = ("", "__index_level_0__", "__null_dask_index__")
_OUTLINE = "outline"


class ClusterTable:
    """`free` holds the columns that have no use yet, and `kept` those that have, by new name."""

    def __init__(self, path: str, options: TableOptions) -> None:
        self.path, self.kept, self._options = path, dict[str, Column](), options
        self._parts = find_parts(path)
        self._types = self._parts[0].types
        self.free = list(self._types)
        for columns in options.drop:
            dropped = self.select(columns, "--drop")
            self.free = [name for name in self.free if name not in dropped]

    def select(self, columns: str, flag: str) -> list[str]:
        """By name, pattern or prefix, or a list of those."""
        found: list[str] = []
        for part in [columns] if columns in self.free else columns.split(","):
            patterns = (part, f"{part}*") if flag == "--columns" else (part,)
            matches = [[name for name in self.free if fnmatchcase(name, own)] for own in patterns]
            if not (own := [part] if part in self.free else next(filter(None, matches), None)):
                raise InputError(
                    f"{flag} {part} matches none of the columns of {self.path}: "
                    f"{listing(self.free, 8)}. With --scheduler, columns go by name."
                )
            found += own
        return list(dict.fromkeys(found))

    def claim(self, role: str, column: str, flag: str) -> None:
        name, *others = self.select(column, flag)
        if others:
            raise InputError(f"{flag} {column} must name one column of {self.path}.")
        is_number = role == LABEL and _is_number(self._types[name])
        self.kept[role] = Column(name, "float64" if is_number else "text")
        self.free.remove(name)

    def claim_ids(self) -> None:
        stated = self._options.id_column
        index = [*self._parts[0].noted, *index_columns(self._parts[0].fragment.physical_schema)]
        names = [name for name in self.free if name in index and name not in _UNNAMED_INDEXES]
        names += [name for name in self.free if name not in _UNNAMED_INDEXES and is_id_name(name)]
        names += [name for name in self.free if name in _UNNAMED_INDEXES]
        if stated != "none" and (stated is not None or names):
            self.claim(ID, str(stated or names[0]), "--id-column")
        self.free = [name for name in self.free if name not in _UNNAMED_INDEXES]

    def view(self, view: str, columns: list[str]) -> list[str]:
        if not columns:
            raise InputError(f"{self.path} has no columns left to use as features.")
        own: dict[str, Column] = {}
        for name in columns:
            kind, feature = self._types[name], f"{check_view_name(view)}:{name}"
            if pa.types.is_boolean(kind):  # two columns, as a local read makes them
                own |= {f"{feature}={word}": Column(name, word) for word in ("false", "true")}
            elif _is_number(kind):
                own[feature] = Column(name, "float32" if kind == pa.float32() else "float64")
            else:
                raise InputError(
                    f"{self.path}, column {name!r}, holds {kind} values, and with --scheduler "
                    f"features must be numbers. Encode it, or use --drop {name!r}."
                )
        self.kept |= own
        return list(own)

    def frame(self, *only: str) -> Any:
        """The kept columns, or `only` some. Features are floats, so a gap changes no type."""
        kept = {name: self.kept[name] for name in only or self.kept}
        meta = {
            name: own.convert(pa.array([], self._types[own.source])) for name, own in kept.items()
        }
        return dd.from_map(Part.read, self._parts, args=[kept], meta=pd.DataFrame(meta))


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


@dataclass
class ClusterDataset:
    """As `Dataset`, with Dask's frames and series."""

    X: Any
    y: Any
    groups: Any
    views: dict[str, list[str]]
    task: str | None
    summary: str
    precomputed = False


def read_on_cluster(
    data: str | None,
    views: Mapping[str, str],
    columns: Mapping[str, str],
    labels: str | None,
    label_column: str | None,
    groups: str | None,
    task: str | None,
    labelled: bool,
    **options: Any,
) -> ClusterDataset:
    """The arguments are those of `read_data`, but for `groups`, which is a column."""
    if bool(data) == bool(views) or (columns and not data):
        raise InputError("Give either one table, with any --columns, or --view NAME=FILE for each.")
    paths = {"data": data} if data else views
    tables = {
        name: ClusterTable(path, TableOptions.pick(name, options)) for name, path in paths.items()
    }
    holder = next(iter(tables.values()))
    if labelled and labels:
        holder = ClusterTable(labels, TableOptions.pick("labels", options))
    sources = list(dict.fromkeys([*tables.values(), holder]))
    if label_column is not None:
        holder.claim(LABEL, label_column, "--label-column")
    if groups is not None:
        owner = next((table for table in sources if groups in table.free), holder)
        owner.claim(GROUP, groups, "--groups")
    for table in sources:
        table.claim_ids()
    if labelled and label_column is None:
        if not labels or len(holder.free) != 1:
            raise InputError(
                f"Name the labels with --label-column; {holder.path} has {listing(holder.free, 8)}."
            )
        holder.claim(LABEL, holder.free[0], "--label-column")
    # A copy of the labels or groups in a view would give them away.
    spent = {t.kept[role].source for t in sources for role in (LABEL, GROUP) if role in t.kept}
    for table in tables.values():
        table.free = [name for name in table.free if name not in spent or name.isdigit()]

    first = sources[0]
    chosen = {
        name: first.view(name, first.select(own, "--columns")) for name, own in columns.items()
    }
    chosen = chosen or {name: table.view(name, table.free) for name, table in tables.items()}
    features = [name for own in chosen.values() for name in own]
    joined = _joined(sources)
    kept = joined.dropna(how="all", subset=features)
    kept = (kept.dropna(subset=[LABEL]) if labelled else kept).persist()
    n_kept, n_samples = len(kept), len(joined)
    if not n_kept:
        files = listing([table.path for table in sources])
        raise InputError(f"No sample of {files} has both a label and a view.")

    y, task = _targets(kept[LABEL], task, holder.path) if labelled else (None, None)
    lines = [f"{counted(n_kept, 'sample')} in {counted(kept.npartitions, 'partition')}"]
    gaps = dask.compute(*(kept[own].isna().all(axis=1).sum() for own in chosen.values()))
    for (name, own), lacking in zip(chosen.items(), gaps, strict=True):
        missing = f", missing for {lacking:,} of the samples" if lacking else ""
        lines.append(f"view {name}: {counted(len(own), 'column')}{missing}")
    lines += [f"{task}: column {holder.kept[LABEL].source!r}"] if labelled else []
    lines += [f"{t.path}: IDs in column {t.kept[ID].source!r}" for t in sources if ID in t.kept]
    if n_kept < n_samples:
        lines.append(f"left out, with no label or no view: {n_samples - n_kept:,}")
    own_groups = None if groups is None else kept[GROUP]
    return ClusterDataset(kept[features], y, own_groups, chosen, task, "\n  ".join(lines))


def _joined(tables: list[ClusterTable]) -> Any:
    """One row for each sample, held on the workers."""
    for table in tables:
        if ID in table.kept:
            ids = table.frame(ID)[ID]
            n_rows, n_ids = dask.compute(ids.size, ids.nunique())
            if n_ids < n_rows:
                raise InputError(
                    f"{table.path} has {n_rows:,} rows, but only {n_ids:,} different sample IDs in "
                    f"{table.kept[ID].source!r}. Give each sample one row, and each row an ID."
                )
        elif len(tables) > 1:
            raise InputError(
                f"{table.path} shows no sample IDs, and with --scheduler rows are matched by ID "
                "alone. Name their column with --id-column, or put everything in one table."
            )
    frames = [table.frame() for table in tables]
    if len(frames) == 1:
        return frames[0].persist()
    marks = [f"in {k}" for k in range(len(frames))]
    frames = [frame.assign(**{mark: 1.0}) for frame, mark in zip(frames, marks, strict=True)]
    joined = reduce(lambda left, right: left.merge(right, "outer", ID), frames)
    # A merge leaves each partition's rows in whatever order they arrived.
    joined = joined.map_partitions(pd.DataFrame.sort_values, ID, ignore_index=True).persist()
    _check_overlap(joined[[ID, *marks]], dict(zip(marks, tables, strict=True)))
    return joined


def _check_overlap(ids: Any, tables: dict[str, ClusterTable]) -> None:
    """`ids` has a column for each table, which is NaN where the table lacks the sample."""
    counts = ids[list(tables)].count(axis=1)
    shared = ids[counts > 1].count().compute()
    for mark, table in tables.items():
        if not shared[mark]:
            own = ids.dropna(subset=[mark])[ID].head(3, npartitions=-1)
            raise InputError(
                f"{table.path} shares no sample ID with the other tables; it has {listing(own)}. "
                "Check the files, or use --id-column to name the IDs."
            )
    odd = ids[counts < len(tables)]
    odd = odd.assign(**{_OUTLINE: odd[ID].map(normalized_id, meta=(ID, object))})
    twins = odd.shuffle(_OUTLINE).map_partitions(_first_twins, list(tables), meta=odd[ID])
    if len(twins := twins.compute()):
        raise InputError(
            f"One table has the sample ID {twins.iloc[0]!r}, and another has {twins.iloc[1]!r}. "
            "IDs are matched as text: write them alike."
        )


def _first_twins(part: pd.DataFrame, marks: list[str]) -> pd.Series:
    """Two IDs that are written almost alike, and are not in the same tables."""
    part = part.drop_duplicates([_OUTLINE, *marks])
    return part[part.duplicated(_OUTLINE, keep=False)].sort_values(_OUTLINE)[ID][:2]


def _targets(labels: Any, task: str | None, source: str) -> tuple[Any, str]:
    if labels.dtype.kind not in "fiu":
        if task == "regression":
            raise InputError(f"The labels of {source} are text, but regression needs numbers.")
        return labels, "classification"
    whole = task != "regression" and (labels % 1 == 0).all().compute()
    if task == "regression" or (task is None and not whole):
        return labels, "regression"
    if task is None and (count := labels.nunique().compute()) > FEW_CLASSES:
        raise InputError(
            f"{source} has {count:,} different labels. Say what they are, with --task "
            "classification or --task regression."
        )
    return labels.astype(np.int64 if whole else "string[pyarrow]"), "classification"
