"""From a column of images to numbers: descriptors, and a pretrained embedding."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._data.pictures import Levels, Picture, Shown
from kernelweave._transforms import descriptors
from kernelweave._transforms.memo import Memo
from kernelweave._transforms.vision import PretrainedVision


def _describe(images: list[Shown]) -> Iterator[Array]:
    for image in images:
        yield descriptors.describe(image.decoded()).astype(np.float32)


_described = Memo(_describe, key=Shown.key)


@dataclass
class Images:
    """Each image's descriptors, and then the embedding of a `pretrained` encoder.

    Only 8 bits say what black and white are. `levels` has those of the training images that held
    floats, and of those that held longer whole numbers.
    """

    levels: list[Levels]
    pretrained: PretrainedVision | None

    @classmethod
    def learn(cls, column: pd.Series, model: str | os.PathLike[str] | None = None) -> Self:
        own = [picture.levels for picture in column.dropna() if picture.levels]
        levels = []
        for is_float in sorted({one.is_float for one in own}):
            black = min(one.black for one in own if one.is_float == is_float)
            white = max(one.white for one in own if one.is_float == is_float)
            levels.append(Levels(is_float, black, white).rounded())
        if model is None:
            return cls(levels, None)
        blank = Shown(Picture.of(np.zeros((8, 8), np.uint8)), None)
        return cls(levels, PretrainedVision.pinned(model, blank))

    @property
    def parts(self) -> dict[str, slice]:
        """Where each descriptor lies among the numbers."""
        widths = dict(descriptors.WIDTHS)
        if self.pretrained is not None:
            widths["embedding"] = self.pretrained.width
        ends = np.cumsum(list(widths.values())).tolist()
        return {
            name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)
        }

    @property
    def width(self) -> int:
        return max(part.stop for part in self.parts.values())

    @property
    def suffixes(self) -> list[str]:
        parts = self.parts.items()
        return [f" ({name})[{k}]" for name, part in parts for k in range(part.stop - part.start)]

    @property
    def _phrase(self) -> str:
        phrase = "describing images by their pixels and histograms of gradients and colours"
        if self.pretrained is None:
            return phrase
        return f"{phrase}, with embeddings from {self.pretrained.name}"

    def __call__(self, column: pd.Series) -> Array:
        out = np.full((len(column), self.width), np.nan, np.float32)
        images = [Shown(picture, self._levels_for(picture)) for picture in column.dropna()]
        if not images:
            return out
        clipped = [image.picture for image in images if image.is_washed_out]
        if clipped:
            warn(
                f"The pixels of {clipped[0]} in column {column.name!r} lie far outside the range "
                "of the training images, and are clipped. Give all images on one scale."
            )
        encoders = _described, self.pretrained
        out[column.notna()] = np.hstack([encode(images) for encode in encoders if encode])
        return out

    def _levels_for(self, picture: Picture) -> Levels | None:
        own = picture.levels
        if own is None:
            return None
        return next((one for one in self.levels if one.is_float == own.is_float), own.usual())
