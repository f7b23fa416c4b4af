"""Columns of images. Only the user can say that a column is one."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import IMAGE, Converter, Unreadable
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.pictures import NoImage, Picture

_JUDGED_CELLS = 100
_FILE_NAME = re.compile(r"(?i).*\.(jpe?g|png|tiff?|webp|avif|gif|bmp|p[bgp]m|jp2)\s*")


@dataclass(frozen=True)
class Pictures(Converter):
    """Paths, Pillow images, encoded bytes or arrays, each of which becomes a `Picture`."""

    kind = IMAGE

    def is_gap(self, cell: object) -> bool:
        if isinstance(cell, str):
            return is_missing(cell.strip(), self.missing)
        return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))

    def read(self, column: Column) -> Array:
        pictures = np.full(len(column), np.nan, object)
        for row, cell in enumerate(column.values.tolist()):
            if self.is_gap(cell):
                continue
            try:
                pictures[row] = Picture.of(cell)
            except NoImage as error:
                remedy = "Correct the cell, or empty it if the row has no image"
                raise Unreadable(np.array([row]), f"which {error}", remedy=remedy) from None
        return pictures


def look_like_images(cells: pd.Series) -> bool:
    """Whether most of a column's first values are images, or are named as their files are."""
    if cells.dtype.kind in "fiubMm":
        return False
    judged = [cell for cell in cells.dropna().iloc[:_JUDGED_CELLS] if not Pictures().is_gap(cell)]
    return 2 * sum(map(_looks_like_image, judged)) > len(judged)


def _looks_like_image(cell: object) -> bool:
    if isinstance(cell, str | os.PathLike):
        return _FILE_NAME.fullmatch(str(cell)) is not None
    if isinstance(cell, Mapping):
        return "bytes" in cell
    is_pillows = hasattr(cell, "getbands")
    return is_pillows or isinstance(cell, bytes | bytearray) or getattr(cell, "ndim", 0) > 1
