"""Square tables of similarities or distances beside other views.

Each becomes a view of one column of sample IDs, and a `Similarity` that looks them up.
"""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, dense
from kernelweave._data.converters.sample_ids import SampleId, as_ids
from kernelweave._data.labelled_matrix import holds_distances
from kernelweave._data.leaks.names import names_sample_id
from kernelweave._kernels.similarity import Similarity
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.roles.assembly import Purpose, assemble
from kernelweave._readers.roles.columns import Selection, Sources
from kernelweave._readers.roles.dataset import Dataset, reading_of, rows_present
from kernelweave._readers.roles.expected import Expected
from kernelweave._readers.roles.features import read_features
from kernelweave._readers.roles.kernels import has_ids_on_both_sides
from kernelweave._readers.roles.rows import find_rows
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.views import read_views

_COLUMN = "sample ID"
_ASYMMETRY = 0.1  # of the values' spread, in a table whose rows and columns are only numbered


@dataclass
class Views:
    """The files' views: `tables` with a row for each sample, and `matrices` that may hold more.

    `columns` names the column of each view whose cells are to be the samples' own IDs. `order` is
    that of the training views.
    """

    tables: dict[str, Block]
    matrices: dict[str, Block] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)

    @classmethod
    def for_training(cls, views: dict[str, Block], features: Collection[str]) -> Self:
        """The user has said that the views named in `features` are no matrices."""
        matrices = {
            name: view for name, view in views.items() if name not in features and _is_matrix(view)
        }
        if len(matrices) == len(views) and all(map(_is_precomputed, views.values())):
            return cls(views)
        tables = {name: view for name, view in views.items() if name not in matrices}
        return cls(tables, matrices, dict.fromkeys(matrices, _COLUMN), list(views))

    @classmethod
    def for_model(
        cls, sources: Sources[Sheet], columns: Mapping[str, Selection], known: Expected, raw: bool
    ) -> Self:
        """A view of IDs takes the column of its name from any table, or else the samples' IDs."""
        views = cls({})
        for name, column in known.id_columns.items():
            sheet = sources.tables.get(name)
            if name in sources.arrays:
                views.matrices[name] = sources.arrays.pop(name)
            elif sheet is not None and sheet.position(column, by_number=False) is None:
                views.matrices[name] = read_features(sheet, sheet.free(), raw=False)
            tables = [one for key, one in sources.tables.items() if key not in views.matrices]
            found = _column_in(tables, name, column)
            if found is not None:
                views.tables[name] = found
            elif name in views.matrices or names_sample_id(column):
                views.columns[name] = column
        others = known.without_ids()
        sources = copy(sources)
        sources.tables = {k: one for k, one in sources.tables.items() if k not in known.id_columns}
        has_features = sources.arrays or any(sheet.free() for sheet in sources.tables.values())
        if not known.id_columns or (others.widths and has_features):
            views.tables = read_views(sources, columns, others, raw) | views.tables
        return views

    def assembled(self, annotations: dict[str, Block], purpose: Purpose) -> Dataset:
        if not (self.matrices or self.columns):
            return assemble(self.tables, annotations, purpose)
        listed = self._other_samples(annotations.get("labels"), purpose)
        dataset = assemble(self.tables | listed, annotations, replace(purpose, precomputed=False))
        dataset.kernels = {name: _kernel(view) for name, view in self.matrices.items()}
        reading = reading_of(dataset)
        for name, column in self.columns.items():
            ids = self._ids(name, reading.all_ids, purpose)[reading.rows]
            dataset.tables[name] = pd.DataFrame({column: ids}, dataset.ids, dtype=object)
        if purpose.expected is None:
            reading.converters |= {name: [SampleId()] for name in self.columns}
            reading.columns |= {name: [_COLUMN] for name in self.columns}
            reading.converters = {name: reading.converters[name] for name in self.order}
        return dataset

    def _other_samples(self, labels: Block | None, purpose: Purpose) -> dict[str, Block]:
        """Views of the samples that only matrices have: all of them if there is no table.

        Beside tables they count only in training, and only with a label.
        """
        if self.tables and (purpose.expected is not None or purpose.matching == "position"):
            return {}
        listed = {}
        for name, view in self.matrices.items():
            ids = _listed(view)
            if self.tables:
                ids = ids[ids.isin(_ids_of([labels])) & ~ids.isin(_ids_of(self.tables.values()))]
            if len(ids):
                cells = pd.DataFrame({_COLUMN: ids.to_numpy()})
                listed[name] = Block(view.source, cells, ids, [_COLUMN])
        return listed

    def _ids(self, name: str, samples: pd.Index, purpose: Purpose) -> Array:
        """The ID of each sample in a matrix, or NaN if it lacks the view."""
        expected = purpose.expected
        matrix = self.matrices.get(name)
        table = next(iter(self.tables.values()), None)
        has_ids = table is None or table.ids is not None
        if expected is not None and has_ids and (matrix is None or purpose.matching == "exact"):
            # The model refuses an ID that its matrix lacks, and says what to do.
            known = as_ids(expected.matrices[name].index) if matrix is None else _listed(matrix)
            return samples.where(samples.isin(known) | (not expected.allow_absent)).to_numpy(object)
        if matrix is None:
            raise InputError(
                f"View {name!r} looks samples up by their IDs, and the files show none. Name "
                "their column with --id-column."
            )
        if table is None:
            return samples.where(samples.isin(_listed(matrix))).to_numpy(object)
        distinct = samples.unique()
        own = Block(table.source, distinct, distinct if has_ids else None, numbered=table.numbered)
        theirs = replace(matrix, numbered=False, slots=None)
        _, (_, rows) = find_rows([own], [theirs], purpose.matching)
        assert matrix.ids is not None
        ids = matrix.ids.where(matrix.ids.isin(_listed(matrix)))
        return np.append(ids.to_numpy(object), np.nan)[rows][distinct.get_indexer(samples)]


def _is_matrix(view: Block) -> bool:
    if isinstance(view.values, pd.DataFrame):
        return False
    if has_ids_on_both_sides(view):
        return True
    if view.ids is None or list(view.ids) != view.columns or len(view) < 3:
        return False
    values = dense(view.values)
    return bool(np.nanstd(values - values.T) < _ASYMMETRY * np.nanstd(values))


def _is_precomputed(view: Block) -> bool:
    return has_ids_on_both_sides(view) and not _kernel(view).distances


def _kernel(view: Block) -> Similarity:
    matrix = pd.DataFrame(dense(view.values), view.ids, view.columns, copy=False)
    return Similarity(matrix, distances=holds_distances(matrix))


def _listed(matrix: Block) -> pd.Index:
    """The samples that have values in a matrix."""
    if matrix.ids is None or matrix.columns is None:
        raise InputError(
            f"{matrix.source} must be a square table, with the sample IDs along the top and down "
            "the side."
        )
    return matrix.ids[rows_present(matrix.values, matrix.source)]


def _ids_of(blocks: Collection[Block | None]) -> set[str]:
    return {name for one in blocks if one is not None and one.ids is not None for name in one.ids}


def _column_in(sheets: Collection[Sheet], view: str, column: str) -> Block | None:
    """A view's column of IDs, if a table has it."""
    for sheet in sheets:
        for name in (column, f"{view}:{column}"):
            position = sheet.position(name, by_number=False)
            if position is not None and sheet.has_header:
                ids = [cell or np.nan for cell in sheet.text(position)]
                return sheet.block(pd.DataFrame({column: ids}, dtype=object), [column])
    return None
