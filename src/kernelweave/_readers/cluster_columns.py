"""What each column of one Parquet table on a cluster is: ID, label, group or feature."""

from fnmatch import fnmatchcase
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from kernelweave._checks import listing
from kernelweave._data.join import check_view_name
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.formats.parquet import index_columns
from kernelweave._readers.formats.parquet_parts import Column, Part, find_parts
from kernelweave._readers.guesses.layout import is_id_name

# Features are named view:column, so none can be mistaken for these.
ID, LABEL, GROUP = "id", "label", "group"
_UNNAMED_INDEXES = ("", "__index_level_0__", "__null_dask_index__")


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
