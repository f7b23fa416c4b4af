"""What a model or an earlier data set leads us to expect of new files."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pandas as pd

from kernelweave._arrays import Index
from kernelweave._data.converters.base import NUMBER, Converter
from kernelweave._data.converters.numbers import Number
from kernelweave._data.converters.words import Category
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.settled import FileLayout
from kernelweave._estimators.base import fitted_model
from kernelweave._kernels.cells import leaves_for
from kernelweave._kernels.similarity import Similarity
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.options import Precedent
from kernelweave._readers.guesses.header import Hints
from kernelweave._readers.roles.dataset import Dataset, reading_of


@dataclass
class Expected:
    """The views that new samples must match: each one's converters, and its columns' names if any.

    `files` says how the training tables lay, and `layout` is the model's. `matrices` has that of
    each view of sample IDs.
    """

    converters: dict[str, list[Converter]]
    columns: dict[str, list[str] | None]
    precomputed: bool
    layout: Layout | None
    files: list[FileLayout]
    matrices: dict[str, pd.DataFrame] = field(default_factory=dict)
    allow_absent: bool = False

    @classmethod
    def of(cls, earlier: object, given: list[str]) -> Self:
        """`given` names the files' tables."""
        if isinstance(earlier, Dataset):
            known = reading_of(earlier)
            matrices = {view: kernel.matrix for view, kernel in earlier.kernels.items()}
            converters = known.converters
            return cls(
                converters, known.columns, earlier.precomputed, known.layout, known.files, matrices
            )
        layout = fitted_model(earlier).layout
        if isinstance(layout, KernelLayout):
            return cls._of_kernels(layout)
        layout = _by_table(layout, given)
        converters = {name: layout.view_converters(name) for name in layout.names}
        columns: dict[str, list[str] | None] = {}
        for view, name in enumerate(layout.names):
            names = layout.feature_names(view)
            columns[name] = None if names == [str(k) for k in range(len(names))] else names
        matrices = {
            view: leaf.matrix
            for view in layout.cells
            for leaf in leaves_for(getattr(earlier, "kernels", None), view)
            if isinstance(leaf, Similarity)
        }
        return cls(converters, columns, False, layout, layout.files, matrices)

    @classmethod
    def _of_kernels(cls, layout: KernelLayout) -> Self:
        if len(layout.sources()) > len(layout.names):
            raise InputError(
                "The model has several precomputed kernels in one view, and a file holds one. "
                "Stack them in Python, and call the model's predict."
            )
        notations = {file.name: file.notation for file in layout.files}
        converters: dict[str, list[Converter]] = {}
        for name in layout.names:
            number = Number().with_notation(notations[name]) if name in notations else Number()
            converters[name] = [number] * layout.width
        columns: dict[str, list[str] | None] = dict.fromkeys(layout.names, layout.column_names)
        return cls(converters, columns, True, layout, layout.files)

    @cached_property
    def widths(self) -> dict[str, int]:
        return {view: len(converters) for view, converters in self.converters.items()}

    @property
    def id_columns(self) -> dict[str, str]:
        """The name of the column of each view of sample IDs."""
        return {view: (self.columns[view] or ["0"])[0] for view in self.matrices}

    def without_ids(self) -> Self:
        """What it expects of the other views."""
        others = [view for view in self.converters if view not in self.matrices]
        converters = {view: self.converters[view] for view in others}
        return replace(self, converters=converters, columns={k: self.columns[k] for k in others})

    @property
    def has_kinds(self) -> bool:
        """Whether any view holds more than numbers."""
        return any(one.kind != NUMBER for view in self.converters.values() for one in view)

    @cached_property
    def source_names(self) -> set[str]:
        """The names that a table might have for these columns, before categories are expanded."""
        names = {name for columns in self.columns.values() for name in columns or ()}
        return names | {name.partition("=")[0] for name in names}

    def hints(self, hints: Hints) -> Hints:
        raw = hints.raw or self.has_kinds
        features = self.without_ids().source_names
        return replace(hints, raw=raw, is_for_model=True, features=features, levels=self._levels())

    def _levels(self) -> set[str]:
        converters = (one for view in self.converters.values() for one in view)
        found = {level for one in converters if isinstance(one, Category) for level in one.levels}
        names = (name for columns in self.columns.values() for name in columns or ())
        return found | {name.partition("=")[2] for name in names}

    def file(self, name: str) -> FileLayout | None:
        """How the table of this name lay in training, or else the only table."""
        named = [file for file in self.files if file.name == name]
        return next(iter(named or (self.files if len(self.files) == 1 else [])), None)

    def precedent(self, name: str) -> Precedent:
        names = frozenset(name.casefold() for name in self.source_names)
        file = self.file(name)
        if file is None:
            return Precedent(names)
        widths = () if file.has_header else (file.width, file.width - len(file.label_numbers))
        return Precedent(names, file.separator, frozenset(widths))


def _by_table(layout: Layout, given: list[str]) -> Layout:
    """Views that cut across tables, as gene sets do, are read as the tables that they came from."""
    spans_more = layout.reads_beyond_views
    if layout.column_names is None or (set(given) <= set(layout.names) and not spans_more):
        return layout
    names = pd.Series(layout.column_names)[layout.needed]
    tables = names.str.partition(":")[0]
    overlap = sum(layout.table_widths()) > len(names)
    if given == ["data"] and (overlap or spans_more) and not tables.isin(layout.names).any():
        tables = tables if (tables == "data").any() else pd.Series("data", names.index)
    if not set(given) <= set(tables):
        return layout
    columns: dict[str, Index] = {
        table: part.index.to_numpy() for table, part in names.groupby(tables, sort=False)
    }
    return replace(layout, names=list(columns), columns=list(columns.values()))
