"""A table's cells, packed into one buffer, so that a cell becomes a string only on demand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from kernelweave._arrays import Array
from kernelweave._readers.formats.files import check_cells

END = "\r"  # closes every cell; line breaks within one are kept as line feeds
_LONG_RUN = 32
_Axis: TypeAlias = int | np.integer | slice | list[int] | Array
Key: TypeAlias = _Axis | tuple[_Axis, _Axis]


def as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)


@dataclass(frozen=True)
class Cells:
    """Indexing gives text without spaces around it, as from an array; `part` unpacks nothing.

    The cell with the number k is `content[bounds[k]:bounds[k + 1]]`. Number 0 is empty. A format
    that stores numbers as such has them in `values`, with infinity wherever a cell is text.
    """

    content: bytearray
    bounds: Array
    numbers: Array
    values: Array | None = None

    @classmethod
    def of(cls, source: str, rows: Iterable[list[str]]) -> tuple[Self, Array]:
        """The cells of these rows, padded to one width, and each row's length before padding."""
        content = bytearray(END.encode())
        lengths = []
        width = 0
        for row in rows:
            packed = END.join(row)
            if packed.count(END) >= len(row):
                packed = END.join(cell.replace("\r\n", "\n").replace(END, "\n") for cell in row)
            content += (packed + END).encode()
            lengths.append(len(row))
            width = max(width, len(row))
            check_cells(source, len(lengths) * width)
        bounds = np.r_[-1, np.flatnonzero(np.frombuffer(content, np.uint8) == ord(END))] + 1
        given = np.arange(width) < np.array(lengths, int)[:, None]
        numbers = np.zeros(given.shape, np.int32)
        numbers[given] = np.arange(1, len(bounds) - 1, dtype=np.int32)
        return cls(content, bounds, numbers), np.array(lengths)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: Key) -> Array:
        part = self.part(key)
        return np.array(part.texts(), np.dtypes.StringDType()).reshape(part.numbers.shape)[()]

    def at(self, row: int, column: int) -> str:
        return self.part((row, column)).texts()[0]

    def part(self, key: Key) -> Self:
        values = None if self.values is None else self.values[key]
        return replace(self, numbers=self.numbers[key], values=values)

    def turned(self) -> Self:
        values = None if self.values is None else self.values.T
        return replace(self, numbers=self.numbers.T, values=values)

    def texts(self) -> list[str]:
        texts = list(map(str.strip, self.packed().decode().split(END)[:-1]))
        values = np.ravel([] if self.values is None else self.values)
        for k in np.flatnonzero(np.isfinite(values)).tolist():
            texts[k] = as_text(values.item(k))
        return texts

    def packed(self) -> bytes:
        """The cells of text row by row, as they were written, each followed by END."""
        numbers = self.numbers.ravel()
        if not numbers.any():
            return END.encode() * numbers.size
        breaks = np.flatnonzero(np.diff(numbers) != 1)
        starts = self.bounds[numbers[np.append(0, breaks + 1)]]
        stops = self.bounds[numbers[np.append(breaks, -1)] + 1]
        sizes = stops - starts
        if sizes.mean() > _LONG_RUN:
            runs = map(slice, starts.tolist(), stops.tolist())
            return b"".join(map(self.content.__getitem__, runs))
        places = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        return np.frombuffer(self.content, np.uint8)[places].tobytes()
