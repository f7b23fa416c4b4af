"""Many cells at once as plain numbers. Columns that hold anything else are left to a converter."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from csv import QUOTE_NONE
from io import BytesIO
from math import inf, isnan, nan

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index, spans
from kernelweave._data.converters.numbers import Number
from kernelweave._data.converters.numerals import MARKS, is_number
from kernelweave._readers.formats.cells import END, Cells

_CHUNK_CELLS = 1 << 17
_SAMPLED_CELLS = 20_000
_FIRST_ROWS = 4  # these show most columns of words
# Before 3.1, pandas rounds the last digit exactly only with an option that 3.1 deprecates.
_ROUNDS_EXACTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_ROUNDING = {} if _ROUNDS_EXACTLY else {"float_precision": "round_trip"}


def cells_with_marks(cells: Cells) -> Iterator[str]:
    """The cells of text that hold a point or a comma."""
    for rows in spans(len(cells), _SAMPLED_CELLS // max(cells.numbers.shape[1], 1)):
        chunk = cells.part(rows)
        if chunk.values is not None:
            chunk = chunk.part(np.isinf(chunk.values))
        text = chunk.packed()
        if b"." in text or b"," in text:
            yield from (cell for cell in chunk.texts() if "." in cell or "," in cell)


def padded_columns(cells: Cells) -> Array:
    """Which columns have a cell that starts with a zero and another digit."""
    content = np.frombuffer(cells.content, np.uint8)
    found = np.zeros(cells.numbers.shape[1], bool)
    for rows in spans(len(cells), _CHUNK_CELLS // len(found)):
        starts = cells.bounds[cells.numbers[rows]]
        at_rows, at_columns = np.nonzero(content[starts] == ord("0"))
        following = content[starts[at_rows, at_columns] + 1]
        found[at_columns[(following >= ord("0")) & (following <= ord("9"))]] = True
    return found


def to_numbers(cells: Cells, converter: Number) -> Array:
    """The cells' values, with NaN for gaps. A column with any other cell has infinity in it."""
    if cells.values is not None:
        values = cells.values.copy("K")
        _fill(values, cells, converter, by_columns=True)
        return converter.without_codes(values)
    values = np.full(cells.numbers.shape, inf)
    if min(values.shape) > 1 and cells.numbers[1, 0] < cells.numbers[0, 1]:
        _fill(values.T, cells.turned(), converter, by_columns=False)  # in the order of the file
    else:
        _fill(values, cells, converter, by_columns=True)
    return converter.without_codes(values)


def _fill(values: Array, cells: Cells, converter: Number, by_columns: bool) -> None:
    """Parse the infinite entries, in chunks. With `by_columns`, a column of words is given up.

    Spellings of "missing" are remembered, so that later chunks can take the fast path.
    """
    gaps = {"", "NA"}
    is_text = np.asarray(np.isinf(values).all(axis=0))
    is_open = np.ones(values.shape[1], bool)
    later = spans(len(cells) - _FIRST_ROWS, _CHUNK_CELLS // values.shape[1])
    shifted = [slice(rows.start + _FIRST_ROWS, rows.stop + _FIRST_ROWS) for rows in later]
    for rows in [slice(_FIRST_ROWS), *shifted]:
        chunk = cells.part(rows)
        found = values[rows]
        columns: Index = slice(None) if is_text.all() else np.flatnonzero(is_text)
        with suppress(ValueError):
            plain = chunk.part(np.s_[:, columns])
            found[:, columns] = _plain_numbers(plain, converter.decimal, gaps)
        left = np.isinf(found) & is_open
        texts = chunk.part(left).texts()
        parsed = {cell: _parse(cell, converter) for cell in set(texts)}
        found[left] = [parsed[cell] for cell in texts]
        gaps |= {cell for cell, value in parsed.items() if isnan(value)}
        has_words = np.isinf(found).any(axis=0)
        is_text &= ~has_words
        if by_columns:
            is_open &= ~has_words


def _plain_numbers(cells: Cells, decimal: str | None, gaps: Collection[str]) -> Array:
    """Through pandas. Raises ValueError if any cell is other than a plain number or a known gap."""
    text = cells.packed()
    # Unless the decimal mark is a point, the one in 1.234 may separate thousands.
    if not text or b"\0" in text or (decimal != "point" and b"." in text):
        raise ValueError
    numbers = pd.read_csv(
        BytesIO(text),
        names=[0],
        sep="\0",
        lineterminator=END,
        quoting=QUOTE_NONE,
        decimal=MARKS[decimal or "point"],
        na_values=gaps,
        keep_default_na=False,
        skip_blank_lines=False,
        low_memory=False,
        **_ROUNDING,
    )[0]
    if numbers.dtype.kind not in "fiu":  # asked for floats, pandas would take True for 1
        raise ValueError
    return numbers.to_numpy().reshape(cells.numbers.shape)


def _parse(cell: str, converter: Number) -> float:
    if is_number(cell):
        return converter.value(cell)
    return nan if converter.is_gap(cell) else inf
