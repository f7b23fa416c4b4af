"""A Parquet file or folder in parts that a worker can read.

Dask's own reader loses an index that pandas only noted, and does not name a file that it fails on.
"""

from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from kernelweave._readers.formats.files import InputError, reading
from kernelweave._readers.formats.parquet import noted_index

_PART_ROWS = 200_000
_KIND = "a Parquet file or a folder of them, which --scheduler needs"


@dataclass
class Column:
    """`kind` is "text", "float32", "float64", or the word that gives a 1: "true" or "false".

    `recoding`, if any, gives the value of each text.
    """

    source: str
    kind: str
    recoding: pd.Series | None = None

    def convert(self, values: Any) -> pd.Series:
        if self.recoding is not None:
            texts = Column(self.source, "text").convert(values)
            return self.recoding.reindex(texts).reset_index(drop=True)
        if self.kind == "text":
            text = pc.utf8_trim_whitespace(pc.utf8_normalize(values.cast("string"), "NFC"))
            return pd.Series(text, dtype="string[pyarrow]").replace("", pd.NA)
        if self.kind in ("true", "false"):
            return pc.equal(values, self.kind == "true").cast("float32").to_pandas()
        return values.cast(self.kind, safe=False).to_pandas()


@dataclass
class Part:
    """Some row groups of one file. `noted` holds their IDs, if pandas stored these as a range."""

    fragment: Any
    noted: dict[str, range]

    @property
    def _constants(self) -> dict[str, Any]:
        """Columns that are given by folders named column=value."""
        return ds.get_partition_keys(self.fragment.partition_expression)

    @property
    def types(self) -> dict[str, Any]:
        schema = self.fragment.physical_schema
        types = dict.fromkeys(self.noted, pa.int64())
        types |= dict(zip(schema.names, schema.types, strict=True))
        return types | {name: pa.scalar(value).type for name, value in self._constants.items()}

    def read(self, kept: dict[str, Column]) -> pd.DataFrame:
        wanted = {column.source for column in kept.values()}
        with reading(Path(self.fragment.path), _KIND):
            stored = [name for name in self.fragment.physical_schema.names if name in wanted]
            table = self.fragment.to_table(columns=stored)
            values = {name: pa.array(ids) for name, ids in self.noted.items()}
            values |= {name: pa.repeat(key, len(table)) for name, key in self._constants.items()}
            values |= {name: table[name] for name in stored}
            return pd.DataFrame(
                {name: column.convert(values[column.source]) for name, column in kept.items()}
            )


def find_parts(path: str) -> list[Part]:
    location = Path(path).resolve(strict=True)  # workers have other working directories
    with reading(Path(path), _KIND):
        files = list(ds.dataset(location, partitioning="hive").get_fragments())
    parts: list[Part] = []
    for file in files:
        with reading(Path(file.path), _KIND):
            found = _parts_of(file, len(files) == 1)
        if parts and found and (odd := found[0].types.keys() ^ parts[0].types.keys()):
            raise InputError(
                f"Only one of {parts[0].fragment.path} and {file.path} has the column "
                f"{min(odd)!r}. Give every file of the folder the same columns."
            )
        parts += found
    if not parts:
        raise InputError(f"{path} is empty.")
    return parts


def _parts_of(file: Any, alone: bool) -> list[Part]:
    starts = [0, *accumulate(group.num_rows for group in file.row_groups)]
    noted, parts = noted_index(file.physical_schema, starts[-1]), []
    if not alone:
        noted.pop("", None)  # an unnamed range only continues the row count of the file before
    filled = [k for k, group in enumerate(file.row_groups) if group.num_rows]
    for _, run in groupby(filled, lambda k: starts[k] // _PART_ROWS):
        groups = list(run)
        rows = slice(starts[groups[0]], starts[groups[-1] + 1])
        index = {name: ids[rows] for name, ids in noted.items()}
        parts.append(Part(file.subset(row_group_ids=groups), index))
    return parts
