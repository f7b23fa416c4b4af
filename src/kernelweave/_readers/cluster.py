"""Parquet files and folders, read and matched by sample ID on a Dask cluster.

The columns get their roles as in a local read. Only how their values are read differs.
Dask's own reader loses an index that pandas only noted, and does not name a file that it fails on.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernelweave._checks import counted, listing, warn
from kernelweave._data.ids import find_respelled_id, normalized_id, shares_no_id
from kernelweave._data.join import check_view_name
from kernelweave._data.leaks.labels import check_for_missing_code
from kernelweave._data.leaks.names import names_sample_id
from kernelweave._data.tasks import RARE, LabelCounts
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError, reading
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import TableOptions, check_scopes, quoted
from kernelweave._readers.formats.parquet import KIND, ParquetPart, find_parts, is_numeric
from kernelweave._readers.guesses.header import Hints
from kernelweave._readers.roles.columns import UNNAMED_INDEXES, Columns, Sources
from kernelweave._readers.roles.outcome import task_for_numbers, task_for_words
from kernelweave._readers.roles.sheet import Sheet

_PART_ROWS = 200_000
# Features are named view:column, so none can be mistaken for this, or for a role such as "labels".
ID = "id"
_TEXT = "string[pyarrow]"
_MOST_TEXT_LABELS = 100_000  # each different text is brought to the client


@dataclass
class Field:
    """`kind` is "text", "float32", "float64", or the word that gives a 1: "true" or "false".

    `recoding`, if any, gives the value of each text.
    """

    source: str
    kind: str
    recoding: pd.Series | None = None

    def convert(self, values: pa.Array | pa.ChunkedArray) -> pd.Series:
        if self.recoding is not None:
            texts = Field(self.source, "text").convert(values)
            return self.recoding.reindex(texts).reset_index(drop=True)
        if self.kind == "text":
            text = pc.utf8_trim_whitespace(pc.utf8_normalize(values.cast("string"), "NFC"))
            return pd.Series(text, dtype=_TEXT).replace("", pd.NA)
        if self.kind in ("true", "false"):
            return pc.equal(values, self.kind == "true").cast("float32").to_pandas()
        return values.cast(self.kind, safe=False).to_pandas()


def _read(part: ParquetPart, kept: dict[str, Field]) -> pd.DataFrame:
    with reading(Path(part.fragment.path), KIND):
        table = part.read(list(dict.fromkeys(column.source for column in kept.values())))
        return pd.DataFrame({name: c.convert(table[c.source]) for name, c in kept.items()})


def _partitions(file: ParquetPart) -> Iterator[ParquetPart]:
    sizes = [group.num_rows for group in file.fragment.row_groups]
    starts = [0, *accumulate(sizes)]
    for _, run in groupby(np.flatnonzero(sizes).tolist(), lambda k: starts[k] // _PART_ROWS):
        yield file.subset(list(run))


@dataclass
class ClusterDataset:
    """As `Dataset`, with Dask's frames and series."""

    X: dd.DataFrame
    y: dd.Series | None
    groups: dd.Series | None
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
    """The arguments are those of `read_data`, except that `groups` can only be a column."""
    if bool(data) == bool(views):
        raise InputError("Give either one table, with any --columns, or --view NAME=FILE for each.")

    def open_table(name: str, path: str, *claimed: str | None) -> ClusterTable:
        hints = Hints(claimed=list(filter(None, claimed)))
        return ClusterTable(path, TableOptions.pick(name, options), hints)

    paths = {"data": data} if data else views
    in_views = None if labels else label_column
    check_scopes(options, list(paths))
    sources = Sources[ClusterTable](
        {name: open_table(name, path, groups, in_views) for name, path in paths.items()},
        {"labels": open_table("labels", labels, groups, label_column)} if labels else {},
    )
    if groups is not None:
        sources.column("groups", groups)
    block = sources.labels(label_column, labelled)
    parts = sources.features(columns)
    chosen = {name: table.view(name, positions) for name, (table, positions) in parts.items()}
    features = [name for names in chosen.values() for name in names]

    tables = [table for table in sources.all_tables if table.kept.keys() - {ID}]
    joined = _join(tables)
    kept = joined.dropna(how="all", subset=features)
    kept = (kept.dropna(subset=["labels"]) if labelled else kept).persist()
    n_kept = len(kept)
    n_samples = len(joined)
    if not n_kept:
        files = listing([table.source for table in tables])
        raise InputError(f"No sample of {files} has both a label and a view.")

    lines = [f"{counted(n_kept, 'sample')} in {counted(kept.npartitions, 'partition')}"]
    gaps = dask.compute(*(kept[names].isna().all(axis=1).sum() for names in chosen.values()))
    for (name, names), lacking in zip(chosen.items(), gaps, strict=True):
        missing = f", missing for {lacking:,} of the samples" if lacking else ""
        lines.append(f"view {name}: {counted(len(names), 'column')}{missing}")
    y = None
    if block is not None:
        task, dtype = _decide_task(kept["labels"], task, block.source)
        y = kept["labels"].astype(_TEXT if dtype is str else dtype)
        lines.append(f"{task}: column {listing(block.columns or ())}")
    if n_kept < n_samples:
        lines.append(f"left out, with no label or no view: {n_samples - n_kept:,}")
        warn(f"Samples with no label or no view are left out: {n_samples - n_kept:,}.")
    summary = "\n  ".join(lines + sources.notes())
    by_group = None if groups is None else kept["groups"]
    return ClusterDataset(kept[features], y, by_group, chosen, task if labelled else None, summary)


def _decide_task(labels: dd.Series, task: str | None, source: str) -> tuple[str, type]:
    """As in a local read, from what the workers count."""
    if labels.dtype.kind != "f":
        examples = labels.head(5, npartitions=-1) if task else []
        return task_for_words(task, source, pd.unique(pd.Series(examples))), str
    by_value = labels.value_counts()
    *counts, lowest_two, n_lowest = dask.compute(
        labels.size,
        by_value.size,
        (by_value <= RARE).sum(),
        labels.min(),
        labels.max(),
        (labels % 1 == 0).all(),
        labels.drop_duplicates().nsmallest(2),
        (labels == labels.min()).sum(),
    )
    # These stand for all the labels, as a code for "missing" is their only negative value.
    check_for_missing_code(
        lowest_two.to_numpy().repeat([n_lowest, 1][: len(lowest_two)]), source, from_file=True
    )
    return task_for_numbers(task, source, LabelCounts(*counts))


class ClusterTable(Columns):
    """`kept` holds the columns that the workers will read, by their names in the joined frame."""

    def __init__(self, path: str, options: TableOptions, hints: Hints) -> None:
        files = find_parts(Path(path).resolve(strict=True))
        self._parts = [part for file in files for part in _partitions(file)]
        self._types = files[0].types
        self._index = files[0].index
        self._stored = list(self._types)
        header = [unicodedata.normalize("NFC", name).strip() for name in self._stored]
        super().__init__(path, header, np.arange(1, len(header) + 1), options)
        self.taken |= {k for k, name in enumerate(header) if name in UNNAMED_INDEXES}
        self.taken.update(range(len(self._index)))
        self.kept: dict[str, Field] = {}
        position = self._find_ids(hints)
        if position is not None:
            self.taken.add(position)
            self.kept[ID] = Field(self._stored[position], "text")
            self.notes.append(f"IDs in column {self.header[position]!r}")

    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        """By name alone, as the values are not at hand. An unnamed index is the last resort."""
        unnamed = [k for k in candidates if self.header[k] in UNNAMED_INDEXES]
        found = [k for k in candidates if self._stored[k] in self._index]
        found += [k for k in candidates if names_sample_id(self.header[k])]
        return next(iter([k for k in found if k not in unnamed] + unnamed), None)

    def varies(self, position: int) -> bool:
        return self._text(position).nunique(dropna=False).compute() > 1

    def annotation(self, position: int, role: str) -> Block:
        """Keep the column under the name of its role. The block only says where it came from."""
        column = self.kept[role] = Field(self._stored[position], "text")
        is_number = is_numeric(self._types[column.source]) and position not in self.categorical()
        if role == "labels" and is_number:
            column.kind = "float64"
        elif role == "labels":
            counts = self._text(position).value_counts().nlargest(_MOST_TEXT_LABELS + 1).compute()
            if len(counts) > _MOST_TEXT_LABELS:
                raise InputError(
                    f"{self.source} has more than {_MOST_TEXT_LABELS:,} different texts as labels. "
                    "Store them as numbers if they are, or use another --label-column."
                )
            if len(counts):
                column.recoding = _DistinctLabels(self, position, counts).recoding()
        return Block(self.source, np.zeros(0), columns=[self.names[position]])

    def view(self, view: str, positions: list[int]) -> list[str]:
        """Keep these columns as the features of a view, and return their new names."""
        features: dict[str, Field] = {}
        categorical = self.categorical()
        for k in positions:
            name = self.names[k]
            stored = self._stored[k]
            kind = self._types[stored]
            feature = f"{check_view_name(view)}:{name}"
            if pa.types.is_boolean(kind):  # two columns, as a local read makes them
                for word in ("false", "true"):
                    features[f"{feature}={word}"] = Field(stored, word)
            elif is_numeric(kind) and k not in categorical:
                features[feature] = Field(stored, "float32" if kind == pa.float32() else "float64")
            else:
                held = "categories" if k in categorical else f"{kind} values"
                raise InputError(
                    f"{self.source}, column {name!r}, holds {held}, and with --scheduler features "
                    f"must be numbers. Encode it, or use --drop {quoted(name)}."
                )
        self.kept |= features
        return list(features)

    def frame(self, columns: dict[str, Field]) -> dd.DataFrame:
        """A lazy frame of these columns. Features are floats, so a gap changes no type."""
        meta = {name: c.convert(pa.array([], self._types[c.source])) for name, c in columns.items()}
        return dd.from_map(_read, self._parts, args=[columns], meta=pd.DataFrame(meta))

    def _text(self, position: int) -> dd.Series:
        return self.frame({"text": Field(self._stored[position], "text")})["text"]


class _DistinctLabels(Sheet):
    """A sheet with one row for each different label, so that the rules for a local column apply."""

    def __init__(self, table: ClusterTable, position: int, counts: pd.Series) -> None:
        self._counts = counts.sort_index()
        name = table.names[position]
        grid = Grid.of(table.source, enumerate([cell] for cell in [name, *self._counts.index]))
        stated = [name] if position in table.categorical() else []
        options = TableOptions("labels", header=True, samples_in="rows", categorical=stated)
        super().__init__(replace(grid, header=True), options, Hints())

    def counts(self, position: int) -> Counter[str]:
        return Counter(dict(zip(self.text(position), self._counts, strict=True)))

    def place(self, row: int, position: int) -> str:
        return f"{self.source}, column {self.names[position]!r}"

    def recoding(self) -> pd.Series:
        with Sources({"labels": self}, {}).reporting():
            values = self.annotation(0, "labels").values
        return pd.Series(values, self._counts.index, _TEXT if values.dtype == object else float)


def _join(tables: list[ClusterTable]) -> dd.DataFrame:
    """One row for each sample, held on the workers."""
    for table in tables:
        if ID in table.kept:
            ids = table.frame({ID: table.kept[ID]})[ID]
            n_rows, n_ids = dask.compute(ids.size, ids.nunique())
            if n_ids < n_rows:
                raise InputError(
                    f"{table.source} has {n_rows:,} rows, but only {n_ids:,} different sample IDs "
                    f"in {table.kept[ID].source!r}. Give each sample one row, and each row an ID."
                )
        elif len(tables) > 1:
            raise InputError(
                f"{table.source} shows no sample IDs, and with --scheduler rows are matched by ID "
                "alone. Name their column with --id-column, or put everything in one table."
            )
    frames = [table.frame(table.kept) for table in tables]
    if len(frames) == 1:
        return frames[0].persist()
    flags = [f"in {k}" for k in range(len(frames))]
    frames = [frame.assign(**{flag: 1.0}) for frame, flag in zip(frames, flags, strict=True)]
    joined = reduce(lambda left, right: left.merge(right, "outer", ID), frames)
    # A merge leaves each partition's rows in whatever order they arrived.
    joined = joined.map_partitions(pd.DataFrame.sort_values, ID, ignore_index=True).persist()
    _check_ids(joined[ID], joined[flags].notnull(), [table.source for table in tables])
    return joined


def _check_ids(ids: dd.Series, present: dd.DataFrame, files: list[str]) -> None:
    """`present` has a column for each file, which says whether it has each of the `ids`."""
    # The shuffle brings the spellings of an ID into one partition.
    unmatched = present.assign(**{ID: ids})[~present.all(axis=1)]
    unmatched = unmatched.assign(key=unmatched[ID].map(normalized_id, meta=(ID, object)))
    found = unmatched.shuffle("key").map_partitions(_respelled_in, files, meta=(None, object))
    respelled, isolated = dask.compute(found.dropna(), shares_no_id(present))
    if len(respelled):
        raise InputError(f"{respelled.iloc[0]}. IDs are matched as text: write them alike.")
    for file, flag in zip(files, present.columns, strict=True):
        if isolated[flag]:
            raise InputError(
                f"{file} shares no sample ID with the other tables; it has "
                f"{listing(ids[present[flag]].head(3, npartitions=-1))}. Check the files, or use "
                "--id-column to name the IDs."
            )


def _respelled_in(part: pd.DataFrame, files: list[str]) -> pd.Series:
    present = part.drop(columns="key").set_index(ID)
    return pd.Series([find_respelled_id(present, files)], dtype=object)
