"""From typed columns to numbers. An encoder is plain data: what it learned of one column."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernelweave._arrays import Array, Table, reciprocal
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
_FEW_STRANGERS = 4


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
        cells = column.to_numpy()
        is_known = pd.notna(cells)
        known = cells[is_known]
        lengths = set(map(len, known))
        if lengths - {self.width}:
            raise ValueError(
                f"The lists in column {column.name!r} must each have {self.width} numbers, but "
                f"have {sorted(lengths)[:5]}."
            )
        out[is_known] = np.array(known.tolist()).reshape(-1, self.width)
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
    def places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def warn_of_strangers(self, name: Hashable, cells: Array, places: Array) -> None:
        """Warn if most of a column's cells, which have these places, are no levels."""
        strangers = cells[(places < 0) & (cells != "")]
        if self.width <= MOST_CATEGORIES and len(strangers) > max(len(cells) / 2, _FEW_STRANGERS):
            warn(
                f"Most of column {name!r} holds categories that training lacked, such as "
                f"{listing(dict.fromkeys(strangers))}. They are ignored. Training had "
                f"{listing(self.levels)}."
            )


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

    @cached_property
    def _starts(self) -> Array:
        """Where each column's numbers start, and then where the last one's end."""
        return np.cumsum([0, *(encoder.width for encoder in self.encoders)])

    @cached_property
    def _categories(self) -> dict[int, Categories]:
        return {k: one for k, one in enumerate(self.encoders) if isinstance(one, Categories)}

    @cached_property
    def _others(self) -> dict[int, Values | Dates | Texts | Images]:
        return {k: one for k, one in enumerate(self.encoders) if not isinstance(one, Categories)}

    @cached_property
    def _is_sparse(self) -> bool:
        return self.has_text or sum(one.width for one in self._categories.values()) > _WIDEST_DENSE

    def transform(self, records: Records) -> Table:
        """The numbers of these rows. All categories are encoded at once, as are all numbers."""
        n_rows, n_columns = records.shape
        if n_columns != len(self.encoders):
            raise ValueError(f"X has {n_columns} columns, not the {len(self.encoders)} of fit.")
        shape = n_rows, int(self._starts[-1])
        blocks = list(self._blocks(records))
        if len(blocks) == 1 and not self._categories:
            return blocks[0][1]
        rows, columns = self._flags(records)
        if not self._is_sparse:
            types = [block.dtype for _, block in blocks]
            out = np.zeros(shape, float if self._categories else np.result_type(*types))
            out[rows, columns] = 1
            for places, block in blocks:
                out[:, places] = block
            return out
        entries = [(np.ones(len(rows)), rows, columns)]
        for places, block in blocks:
            stored = sparse.coo_array(block)
            entries.append((stored.data, stored.row, places[stored.col]))
        values, *where = map(np.concatenate, zip(*entries, strict=True))
        index_type = np.int32 if max(*shape, len(values)) < 2**31 else np.int64
        return sparse.csr_array((values, [axis.astype(index_type) for axis in where]), shape)

    def _blocks(self, records: Records) -> Iterator[tuple[Array, Table]]:
        """The numbers of all but the categories, each block with its places in the result."""
        numbers = [k for k in self._others if records.kinds[k] == NUMBER]
        if numbers:
            places = self._starts[numbers]
            yield places, self._scaled(records.block(numbers), places)
        for position, encoder in self._others.items():
            if records.kinds[position] != NUMBER:
                places = np.arange(*self._starts[position : position + 2])
                block = encoder(records.series(position))
                yield places, self._scaled(block, places) if isinstance(encoder, _SCALED) else block

    def _scaled(self, block: Array, places: Array) -> Array:
        if self.means is None or self.factors is None:
            return block
        return np.nan_to_num(block - self.means[places]) * self.factors[places]

    def _flags(self, records: Records) -> tuple[Array, Array]:
        """The row and the place of each flag that the categories raise."""
        positions = list(self._categories)
        encoders = list(self._categories.values())
        cells = records.block(positions).T.astype(object, copy=False)
        cells[pd.isna(cells)] = ""
        by_column = zip(encoders, cells.tolist(), strict=True)
        found = (map(encoder.places.get, column, repeat(-1)) for encoder, column in by_column)
        places = np.fromiter(chain.from_iterable(found), int, cells.size).reshape(cells.shape)
        for k in np.flatnonzero((places < 0).sum(axis=1) > _FEW_STRANGERS).tolist():
            encoders[k].warn_of_strangers(records.labels[positions[k]], cells[k], places[k])
        rows, columns = np.nonzero(places.T >= 0)
        return rows, self._starts[positions][columns] + places[columns, rows]


class EncodingTransformer(TransformerMixin, BaseEstimator, ABC):
    """The base of `Text` and `Image`, which learn an `Encoding` with an optional `model`."""

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        self.model = model

    @abstractmethod
    def _read(self, X: Any) -> Records:
        """The user's X, with every column taken for text or for images."""

    @abstractmethod
    def _learn(self, records: Records, weights: Array) -> Encoding: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn how to encode each column, and pin any pretrained model.

        Parameters
        ----------
        X : sequence or table
            The texts or images. An array of images has one along each step of its first axis.
        y : object, default=None
            It is ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        records = self._read(X)
        self._encoding = self._learn(records, np.ones(records.shape[0]))
        self._columns = [str(name) for name in records.frame.columns]
        return self

    def transform(self, X: Any) -> Table:
        """Turn the texts or images into numbers.

        Parameters
        ----------
        X : sequence or table
            The texts or images, in as many columns as `fit` had.

        Returns
        -------
        features : ndarray or sparse matrix of shape (n_rows, n_features)
            Those of a text are sparse, and have a length of about 1. Each descriptor of an image
            has a length of at most 1, and a missing image gives NaN.
        """
        check_is_fitted(self, "_encoding")
        return self._encoding.transform(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the numbers that the texts or images become.

        Parameters
        ----------
        input_features : sequence of str, default=None
            The columns' names. By default they are those that `fit` saw.

        Returns
        -------
        names : ndarray of str
            Each column's name and a term, as in ``review: lovely``, or a descriptor and a position,
            as in ``photo (gradients)[7]``. No two are the same.
        """
        check_is_fitted(self, "_encoding")
        columns = self._columns if input_features is None else list(map(str, input_features))
        names = pd.Series(self._encoding.feature_names(columns), dtype=object)
        repeats = names.groupby(names).cumcount()
        return names.where(repeats == 0, names + "#" + (repeats + 1).astype(str)).to_numpy(object)
