"""From typed columns to numbers. An encoder is plain data: what it learned of one column."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from string import punctuation
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense, reciprocal
from kernelweave._checks import listing, warn
from kernelweave._data.records import CATEGORY, DATE, MOST_CATEGORIES, NUMBER, TEXT, VECTOR, Records
from kernelweave._transforms.pretrained import Pretrained
from kernelweave._transforms.training_view import as_float, column_moments

if TYPE_CHECKING:  # slow to import, and a model of numbers does not need them
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import OneHotEncoder

_PERIODS = np.array([365.2425, 7.0, 1.0])  # in days
_WIDEST_DENSE = 500
_MOST_TERMS = 30_000
_FEW_TEXTS = 50  # among more, a term that occurs once is left out
_ANALYSERS: dict[str, dict[str, Any]] = {
    "words": {"ngram_range": (1, 2), "token_pattern": r"(?u)\w+|[!?]"},
    "characters": {"ngram_range": (3, 4), "analyzer": "char_wb"},
}


@dataclass
class Values:
    """A number, or a list of `width` numbers, as it is."""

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
        out, known = np.full((len(column), self.width), np.nan), column.dropna()
        if (lengths := set(map(len, known))) - {self.width}:
            raise ValueError(
                f"The lists in column {column.name!r} must each have {self.width} numbers, but "
                f"have {sorted(lengths)[:5]}."
            )
        out[column.notna()] = np.array(known.tolist()).reshape(-1, self.width)
        return out


@dataclass
class Dates:
    """Days since 1970, for a trend; then the sine and cosine of each cycle of these `periods`."""

    periods: Array

    @classmethod
    def learn(cls, column: pd.Series) -> Self:
        days = _days(column.dropna())
        varies = [len(np.unique(days % period)) > 1 for period in _PERIODS]
        return cls(_PERIODS[varies])

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods)

    @property
    def suffixes(self) -> list[str]:
        return ["", *(f" ({period:.0f}-day cycle)" for period in np.tile(self.periods, 2))]

    def __call__(self, column: pd.Series) -> Table:
        angles = 2 * np.pi * (days := _days(column))[:, None] / self.periods
        return np.column_stack([days, np.sin(angles), np.cos(angles)])


def _days(column: pd.Series) -> Array:
    return ((column - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1)).to_numpy()


@dataclass
class Categories:
    """A flag for each level. A gap is the level "", and an unseen level has no flag."""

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
    def _encoder(self) -> "OneHotEncoder":
        from sklearn.preprocessing import OneHotEncoder

        levels = np.array(self.levels, object)
        return OneHotEncoder(categories=[levels], handle_unknown="ignore").fit(levels[:1, None])

    def __call__(self, column: pd.Series) -> Table:
        codes, given = pd.factorize(column.fillna("").to_numpy(object))
        known, alike = set(self.levels), {_canonical(level): level for level in self.levels}
        given = np.array([v if v in known else alike.get(_canonical(v), v) for v in given], object)
        is_new = np.array([bool(level) and level not in known for level in given])
        if self.width <= MOST_CATEGORIES and is_new[codes].sum() > max(len(codes) / 2, 4):
            warn(
                f"Most of column {column.name!r} holds categories that training lacked, such as "
                f"{listing(given[is_new])}. They are ignored. Training had {listing(self.levels)}."
            )
        return self._encoder.transform(given[:, None])[codes]


def _canonical(level: str) -> str | float:
    """Readers differ in whether they keep 01, 1.0 and TRUE as they are written."""
    try:
        return float(level)
    except ValueError:
        return level.casefold()


@dataclass
class Terms:
    """Tf-idf of words or of character n-grams: log counts times `rarity`, in rows of length 1."""

    unit: str
    terms: list[str]
    rarity: Array

    @classmethod
    def learn(cls, unit: str, texts: Array) -> Self:
        """From the distinct texts, so that repeating a row is the same as weighting it."""
        from sklearn.feature_extraction.text import CountVectorizer

        if not any(map(CountVectorizer(**_ANALYSERS[unit]).build_analyzer(), texts)):
            return cls(unit, [], np.zeros(0))
        counter = CountVectorizer(**_ANALYSERS[unit])
        counts = (_counted(counter.fit_transform, unit, texts) > 0).sum(axis=0)
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        kept = kept[counts[kept] > (len(texts) > _FEW_TEXTS)]
        rarity = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        return cls(unit, counter.get_feature_names_out()[kept].tolist(), rarity)

    @property
    def names(self) -> list[str]:
        """A piece of a word has dots where the word goes on, as in "…etu…"."""
        if self.unit == "words":
            return self.terms
        return [f"…{term}…".replace("… ", "").replace(" …", "") for term in self.terms]

    @cached_property
    def _counter(self) -> "CountVectorizer":
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(vocabulary=self.terms, dtype=np.float64, **_ANALYSERS[self.unit])

    @cached_property
    def cut(self) -> Callable[[str], list[str]]:
        return self._counter.build_analyzer()

    def __getstate__(self) -> dict[str, Any]:
        return {"unit": self.unit, "terms": self.terms, "rarity": self.rarity}

    def __call__(self, texts: Array) -> Table:
        from sklearn.preprocessing import normalize

        counts = _counted(self._counter.transform, self.unit, texts)
        counts.data = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        return normalize(counts, copy=False)


def _counted(count: Callable[[Any], Any], unit: str, texts: Array) -> Table:
    """Character n-grams lie within words, so each distinct word need be cut up only once."""
    from sklearn.feature_extraction.text import CountVectorizer

    if unit == "words" or not any(text.split() for text in texts):
        return sparse.csr_array(count(texts))
    splitter = CountVectorizer(analyzer=str.split)
    return sparse.csr_array(splitter.fit_transform(texts) @ count(splitter.get_feature_names_out()))


@dataclass
class Texts:
    """Its `terms`, and then the embedding of a `pretrained` encoder, all counting alike."""

    terms: list[Terms]
    pretrained: Pretrained | None

    @classmethod
    def learn(cls, column: pd.Series, model: Any = None) -> Self:
        terms = [Terms.learn(unit, column.dropna().unique()) for unit in _ANALYSERS]
        pretrained = None if model is None else Pretrained.named(model)
        return cls([part for part in terms if part.terms], pretrained)

    @property
    def width(self) -> int:
        widths = [len(part.terms) for part in self.terms]
        return max(sum(widths) + (self.pretrained.width if self.pretrained else 0), 1)

    @property
    def suffixes(self) -> list[str]:
        terms = [f": {name}" for part in self.terms for name in part.names]
        return terms + [" (embedding)"] * (self.width - len(terms))

    def by_word(self, text: str, amounts: Array) -> dict[str, float]:
        """One text's amount for each feature, summed under the suffixes of its words and phrases.

        That of a character n-gram is shared among the words that hold it.
        """
        totals, start = defaultdict[str, float](float), 0
        for part in self.terms:
            words = defaultdict[str, list[str]](list)
            for word in text.lower().split() if part.unit == "characters" else ():
                for term in part.cut(word):
                    words[term].append(word.strip(punctuation) or word)
            for k in np.flatnonzero(amounts[start : start + len(part.terms)]):
                for word in (owners := words.get(part.terms[k], [part.terms[k]])):
                    totals[f": {word}"] += amounts[start + k] / len(owners)
            start += len(part.terms)
        return totals | ({" (embedding)": amounts[start:].sum()} if self.pretrained else {})

    def __call__(self, column: pd.Series) -> Table:
        codes, texts = pd.factorize(column.fillna("").to_numpy(object))
        parts = [part(texts) for part in (*self.terms, self.pretrained) if part is not None]
        blocks = [sparse.csr_array(part) for part in parts or [np.zeros((len(texts), 1))]]
        return sparse.hstack(blocks, format="csr")[codes] / np.sqrt(len(blocks))


ENCODERS: dict[str, Any] = {
    NUMBER: Values,
    VECTOR: Values,
    DATE: Dates,
    CATEGORY: Categories,
    TEXT: Texts,
}


@dataclass
class Encoding:
    """An encoder for each column of a view.

    The usual scalings would undo tf-idf, so a view with text is scaled here instead. Its numbers
    less `means` are multiplied by `factors`; both are None for a view without text.
    """

    encoders: list[Any]
    means: Array | None = None
    factors: Array | None = None

    @classmethod
    def learn(cls, records: Records, weights: Array, model: Any = None) -> Self:
        """`model` names a pretrained encoder for the text."""
        columns = zip(records.frame.items(), records.kinds, strict=True)
        encoders = [
            Texts.learn(column, model) if kind == TEXT else ENCODERS[kind].learn(column)
            for (_, column), kind in columns
        ]
        if TEXT not in records.kinds:
            return cls(encoders)
        means, factors = [], []
        for (_, column), encoder in zip(records.frame.items(), encoders, strict=True):
            mean, factor = np.zeros(encoder.width), np.ones(encoder.width)
            if isinstance(encoder, Values | Dates):
                mean, variance = column_moments(encoder(column), weights, as_float)
                factor = reciprocal(np.sqrt(variance * encoder.width))
            means.append(mean)
            factors.append(factor)
        return cls(encoders, np.concatenate(means), np.concatenate(factors))

    @property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.encoders)

    def transform(self, frame: pd.DataFrame) -> Table:
        blocks, start = [], 0
        for (_, column), encoder in zip(frame.items(), self.encoders, strict=True):
            block, part = encoder(column), slice(start, start := start + encoder.width)
            if not (self.means is None or self.factors is None or sparse.issparse(block)):
                block = np.nan_to_num(block - self.means[part]) * self.factors[part]
            blocks.append(block)
        flags = sum(block.shape[1] for block in blocks if sparse.issparse(block))
        if self.means is None and flags <= _WIDEST_DENSE:
            return np.hstack(list(map(dense, blocks)))
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
