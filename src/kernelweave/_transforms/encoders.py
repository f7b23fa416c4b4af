"""From typed columns to numbers. An encoder is plain data: what it learned of one column."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Sparse, Table, dense, reciprocal
from kernelweave._checks import listing, warn
from kernelweave._data.converters.base import CATEGORY, DATE, IMAGE, NUMBER, TEXT, VECTOR
from kernelweave._data.converters.words import MOST_CATEGORIES
from kernelweave._data.records import Records
from kernelweave._phrases import in_series, phrase_of
from kernelweave._transforms.images import Images
from kernelweave._transforms.terms import Texts
from kernelweave._transforms.training_view import Family, as_float, column_moments

_PERIODS = np.array([365.2425, 7.0, 1.0])  # in days
_WIDEST_DENSE = 500


@dataclass
class Values:
    """A number, or a list of `width` numbers, as it is."""

    _phrase = ""
    width: int

    @classmethod
    def learn(cls, column: pd.Series) -> Self:
        return cls(max((np.size(cell) for cell in column.dropna()[:1]), default=1))

    @property
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each number that it becomes."""
        return [f"[{k}]" for k in range(self.width)] if self.width > 1 else [""]

    def __call__(self, column: pd.Series) -> Table:
        if column.dtype != object:
            return column.to_numpy()[:, None]
        out = np.full((len(column), self.width), np.nan)
        known = column.dropna()
        lengths = set(map(len, known))
        if lengths - {self.width}:
            raise ValueError(
                f"The lists in column {column.name!r} must each have {self.width} numbers, but "
                f"have {sorted(lengths)[:5]}."
            )
        out[column.notna()] = np.array(known.tolist()).reshape(-1, self.width)
        return out


@dataclass
class Dates:
    """Days since 1970, for a trend; then the sine and cosine of each cycle of these `periods`."""

    _phrase = "encoding dates as a trend and cycles"
    periods: Array

    @classmethod
    def learn(cls, column: pd.Series) -> Self:
        days = as_days(column.dropna())
        varies = [len(np.unique(days % period)) > 1 for period in _PERIODS]
        return cls(_PERIODS[varies])

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods)

    @property
    def suffixes(self) -> list[str]:
        return ["", *(f" ({period:.0f}-day cycle)" for period in np.tile(self.periods, 2))]

    def __call__(self, column: pd.Series) -> Table:
        days = as_days(column)
        angles = 2 * np.pi * days[:, None] / self.periods
        return np.column_stack([days, np.sin(angles), np.cos(angles)])


def as_days(column: pd.Series) -> Array:
    """Dates as days since 1970, with NaN for a gap."""
    return (column.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


@dataclass
class Categories:
    """A flag for each level. A gap is the level "", and an unseen level has no flag."""

    _phrase = "one-hot encoding of categories (with a level for missing ones)"
    levels: list[str]

    @classmethod
    def learn(cls, column: pd.Series) -> Self:
        return cls(sorted(set(column.fillna(""))))

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def suffixes(self) -> list[str]:
        return [f"={level}" for level in self.levels]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def __call__(self, column: pd.Series) -> Sparse:
        codes, given = pd.factorize(column.fillna("").to_numpy(object))
        places = np.array([self._places.get(level, -1) for level in given], int)
        is_new = (places < 0) & (given != "")
        if self.width <= MOST_CATEGORIES and is_new[codes].sum() > max(len(codes) / 2, 4):
            warn(
                f"Most of column {column.name!r} holds categories that training lacked, such as "
                f"{listing(given[is_new])}. They are ignored. Training had {listing(self.levels)}."
            )
        rows = np.flatnonzero(places[codes] >= 0)
        flags = np.ones(len(rows)), (rows, places[codes[rows]])
        return sparse.csr_array(flags, shape=(len(codes), self.width))


_SCALED = Values, Dates
Encoder: TypeAlias = Values | Dates | Categories | Texts | Images
ENCODERS: dict[str, type[Encoder]] = {
    NUMBER: Values,
    VECTOR: Values,
    DATE: Dates,
    CATEGORY: Categories,
    TEXT: Texts,
    IMAGE: Images,
}


@dataclass
class Encoding:
    """An encoder for each column of a view.

    The usual scalings would undo tf-idf, and inflate an image's empty bins. So a view with text or
    images is scaled here instead: its numbers less `means` are multiplied by `factors`. Both are
    None for any other view.
    """

    encoders: list[Encoder]
    means: Array | None = None
    factors: Array | None = None

    @classmethod
    def learn(
        cls,
        records: Records,
        weights: Array,
        text_model: str | os.PathLike[str] | None = None,
        image_model: str | os.PathLike[str] | None = None,
    ) -> Self:
        """The models name pretrained encoders."""
        encoders: list[Encoder] = []
        for (name, column), kind in zip(records.frame.items(), records.kinds, strict=True):
            if kind not in ENCODERS:
                raise ValueError(f"Column {name!r} needs a transformer in every view that has it.")
            if kind == TEXT:
                encoders.append(Texts.learn(column, text_model))
            elif kind == IMAGE:
                encoders.append(Images.learn(column, image_model))
            else:
                encoders.append(ENCODERS[kind].learn(column))
        if {TEXT, IMAGE}.isdisjoint(records.kinds):
            return cls(encoders)
        means = []
        factors = []
        for (_, column), encoder in zip(records.frame.items(), encoders, strict=True):
            mean = np.zeros(encoder.width)
            factor = np.ones(encoder.width)
            if isinstance(encoder, _SCALED):
                mean, variance = column_moments(encoder(column), weights, as_float)
                factor = reciprocal(np.sqrt(variance * encoder.width))
            means.append(mean)
            factors.append(factor)
        return cls(encoders, np.concatenate(means), np.concatenate(factors))

    @property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.encoders)

    @property
    def _phrase(self) -> str:
        return in_series(map(phrase_of, self.encoders))

    @property
    def has_text(self) -> bool:
        return any(isinstance(encoder, Texts) for encoder in self.encoders)

    @property
    def families(self) -> list[Family]:
        """The numbers of each descriptor of images, and any others. Without images, none."""
        if not any(isinstance(encoder, Images) for encoder in self.encoders):
            return []
        names = []
        for encoder in self.encoders:
            parts = encoder.parts if isinstance(encoder, Images) else {}
            own = [name for name, part in parts.items() for _ in range(part.start, part.stop)]
            names += own or ["other columns"] * encoder.width
        labels = np.array(names)
        return [Family(name, np.flatnonzero(labels == name)) for name in dict.fromkeys(names)]

    def feature_names(self, columns: list[str]) -> list[str]:
        pairs = zip(columns, self.encoders, strict=True)
        return [name + suffix for name, encoder in pairs for suffix in encoder.suffixes]

    def transform(self, frame: pd.DataFrame) -> Table:
        blocks = []
        start = 0
        for (_, column), encoder in zip(frame.items(), self.encoders, strict=True):
            block = encoder(column)
            part = slice(start, start + encoder.width)
            if self.means is not None and self.factors is not None and isinstance(encoder, _SCALED):
                block = np.nan_to_num(block - self.means[part]) * self.factors[part]
            blocks.append(block)
            start = part.stop
        flags = sum(block.shape[1] for block in blocks if sparse.issparse(block))
        if not self.has_text and flags <= _WIDEST_DENSE:
            return np.hstack(list(map(dense, blocks)))
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
