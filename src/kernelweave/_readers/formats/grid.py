"""A table as cells of text, before anything is known of what they mean.

The text is packed into one buffer, so that a cell becomes a string only when it is asked for.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._readers.formats.files import InputError, check_cells

END = "\r"  # closes every cell; line breaks within one are kept as line feeds
_LONG_RUN, _PIECE = 32, 1 << 18
_SAMPLED_ROWS = 50


def pack(cells: list[str]) -> str:
    """One row's cells, with END between them."""
    row = END.join(cells)
    if row.count(END) < len(cells):
        return row
    return END.join(cell.replace("\r\n", "\n").replace(END, "\n") for cell in cells)


@dataclass(frozen=True)
class Cells:
    """Indexing gives text without spaces around it, as from an array; `part` unpacks nothing.

    The cell with the number k is `content[bounds[k]:bounds[k + 1]]`. Number 0 is empty.
    """

    content: bytearray
    bounds: Array
    numbers: Array

    @classmethod
    def of(cls, source: str, rows: Iterable[str]) -> tuple[Self, Array]:
        """The cells of packed rows, padded to one width, and each row's length before padding."""
        content, row_bounds = bytearray(END.encode()), [1]
        for row in rows:
            content += (row + END).encode()
            row_bounds.append(len(content))
        bounds = _find_bounds(source, np.frombuffer(content, np.uint8))
        firsts = bounds.searchsorted(np.array(row_bounds, bounds.dtype)).astype(np.int32)
        lengths = np.diff(firsts)
        width = int(lengths.max(initial=0))
        check_cells(source, len(lengths) * width)
        numbers = firsts[:-1, None] + np.arange(width, dtype=np.int32)
        if (lengths < width).any():
            numbers[numbers >= firsts[1:, None]] = 0
        return cls(content, bounds, numbers), lengths

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: Any) -> Any:
        part = self.part(key)
        texts = part.texts()
        if not part.shape:
            return texts[0]
        return np.array(texts, np.dtypes.StringDType()).reshape(part.shape)

    def part(self, key: Any) -> Self:
        return replace(self, numbers=self.numbers[key])

    def turned(self) -> Self:
        return replace(self, numbers=self.numbers.T)

    @property
    def is_turned(self) -> bool:
        """Whether the cells of a column, not of a row, follow one another in `content`."""
        return min(self.shape) > 1 and bool(self.numbers[1, 0] < self.numbers[0, 1])

    def with_first_row_shifted(self) -> Self:
        numbers = self.numbers.copy()
        numbers[0] = np.roll(numbers[0], 1)
        return replace(self, numbers=numbers)

    def filled(self) -> Array:
        """Which cells hold more than spaces. The first byte nearly always decides it."""
        first = np.frombuffer(self.content, np.uint8)[self.bounds[self.numbers]]
        filled = first != ord(END)
        doubtful = filled & ((first <= ord(" ")) | (first > ord("~")))
        filled[doubtful] = list(map(bool, self.part(doubtful).texts()))
        return filled

    def texts(self) -> list[str]:
        return list(map(str.strip, self.packed().decode().split(END)[:-1]))

    def packed(self) -> bytes:
        """The cells row by row, as they were written, each followed by END."""
        numbers = self.numbers.ravel()
        if not numbers.size:
            return b""
        breaks = np.flatnonzero(np.diff(numbers) != 1)
        starts = self.bounds[numbers[np.append(0, breaks + 1)]]
        stops = self.bounds[numbers[np.append(breaks, -1)] + 1]
        if len(starts) <= max(_LONG_RUN, numbers.size // _LONG_RUN):
            runs = map(slice, starts.tolist(), stops.tolist())
            return b"".join(map(self.content.__getitem__, runs))
        sizes = stops - starts
        places = np.repeat(stops - sizes.cumsum(), sizes)
        places += np.arange(len(places))
        return np.frombuffer(self.content, np.uint8)[places].tobytes()


def _find_bounds(source: str, content: Array) -> Array:
    """Where each cell starts. Searching in pieces avoids temporary arrays of the table's size."""
    pieces = spans(len(content), _PIECE)
    counts = np.cumsum([1] + [np.count_nonzero(content[span] == ord(END)) for span in pieces])
    check_cells(source, counts[-1] - 2)
    bounds = np.zeros(counts[-1], np.int32 if len(content) < 2**31 else np.int64)
    for span, (start, stop) in zip(pieces, pairwise(counts), strict=True):
        bounds[start:stop] = np.flatnonzero(content[span] == ord(END)) + (span.start + 1)
    return bounds


@dataclass
class Grid:
    """The rows and columns that are not empty, with their numbers in the file, from 1.

    `lengths` is how many fields each row had. `header` is whether the format says there is one.
    """

    source: str
    cells: Cells
    rows: Array
    columns: Array
    lengths: Array
    separator: str | None = None
    header: bool | None = None
    transposed: bool = False

    @classmethod
    def of(cls, source: str, rows: Iterable[tuple[int, str]]) -> Self:
        """From each row's number in the file, and its packed cells."""
        numbers = []

        def with_text() -> Iterator[str]:
            for number, row in rows:
                if row and not row.isspace():
                    numbers.append(number)
                    yield row

        cells, lengths = Cells.of(source, with_text())
        if not numbers:
            raise InputError(f"{source} is empty.")
        return cls(source, cells, np.array(numbers), np.arange(1, cells.shape[1] + 1), lengths)

    def take(self, rows: Array | slice) -> Self:
        cells = self.cells.part(rows)
        return replace(self, cells=cells, rows=self.rows[rows], lengths=self.lengths[rows])

    def trimmed(self) -> Self:
        """Without the columns that are empty from top to bottom."""
        blank = np.flatnonzero(~self.cells.part(0).filled())
        blank = blank[~self.cells.part(np.s_[:, blank]).filled().any(axis=0)]
        if not len(blank):
            return self
        kept = np.delete(np.arange(len(self.columns)), blank)
        return replace(self, cells=self.cells.part(np.s_[:, kept]), columns=self.columns[kept])

    def turned(self) -> Self:
        cells, lengths = self.cells.turned(), np.full(len(self.columns), len(self.rows))
        turned = replace(self, cells=cells, rows=self.columns, columns=self.rows, lengths=lengths)
        return replace(turned, header=None, transposed=True)

    def mentions(self, name: str | None) -> bool:
        """Whether a name stands along the top or down the side."""
        edges = (np.s_[:_SAMPLED_ROWS], np.s_[:, 0])
        return name is not None and any(name in self.cells.part(edge).texts() for edge in edges)

    def place(self, row: int) -> str:
        unit = "column" if self.transposed else "line" if self.separator else "row"
        return f"{self.source}, {unit} {self.rows[row]}"
