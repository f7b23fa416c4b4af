"""The columns of a read that have no role and are no features. One may still name the subjects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.subjects import id_stems
from kernelweave._readers.formats.block import Block, Bundle
from kernelweave._readers.roles.columns import Sources
from kernelweave._readers.roles.dataset import Dataset, reading_of
from kernelweave._readers.roles.sheet import Sheet
from kernelweave._readers.roles.values import read_words

_MOST_COLUMNS = 200  # of each table, of which --columns may leave thousands unused


def read_spare(sources: Sources[Sheet], labels: Block, dataset: Dataset) -> pd.DataFrame:
    """Those in which some value recurs, with a row for each of the data set's samples."""
    found = {}
    for name, cells, rows in _spare(sources, labels, dataset):
        column = pd.Series(cells).reindex(rows).set_axis(dataset.ids)
        if name not in found and column.dropna().duplicated().any():
            numbers = pd.to_numeric(column, errors="coerce")
            found[name] = numbers if numbers.nunique() == column.nunique() else column
    return pd.DataFrame(found | id_stems(dataset.ids), dataset.ids)


def _spare(
    sources: Sources[Sheet], labels: Block, dataset: Dataset
) -> Iterator[tuple[str, Array, Array]]:
    """Each one's name and cells, and the place of each sample among those."""
    reading = reading_of(dataset)
    features = {name for names in reading.columns.values() for name in names or ()}
    for sheet in sources.all_tables:
        if sheet.source not in reading.source_rows:
            continue
        has_role = sheet.identifying | sheet.annotating
        spare = [k for k, name in enumerate(sheet.names) if name not in features]
        for position in [k for k in spare if k not in has_role][:_MOST_COLUMNS]:
            cells = read_words(sheet, position)
            yield sheet.names[position], cells, reading.source_rows[sheet.source]
    for bundle in [*sources.bundles, *sources.sides.values()]:
        beside = bundle.annotations if isinstance(bundle, Bundle) else {}
        if not any(block is labels for block in beside.values()):
            continue
        for name, block in beside.items():
            if block is not labels and np.shape(block.values) == (len(labels),):
                yield name, block.values, reading.source_rows[labels.source]
