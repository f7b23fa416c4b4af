"""From a column of text to numbers: tf-idf of its terms, and a pretrained embedding."""

import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, repeat
from string import punctuation
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Sparse, reciprocal, with_entries
from kernelweave._data.converters.words import UNSPACED
from kernelweave._transforms.pretrained import Pretrained

_MOST_TERMS = 30_000
_FEW_TEXTS = 50  # among more, a term that occurs once is left out
ANALYSERS: dict[str, dict[str, object]] = {
    "words": {"ngram_range": (1, 2), "token_pattern": r"(?u)\w+|[!?]"},
    "characters": {"ngram_range": (3, 4), "analyzer": "char_wb"},
    # Where no spaces part the words, most of them have one or two characters.
    "signs": {"ngram_range": (1, 2), "token_pattern": UNSPACED},
}


@dataclass
class Terms:
    """Tf-idf of words or of character n-grams: log counts times `rarity`, in rows of length 1."""

    unit: str
    terms: list[str]
    rarity: Array

    @classmethod
    def learn(cls, unit: str, texts: Sequence[str]) -> Self:
        """From the distinct texts, so that repeating a row is the same as weighting it."""
        pieces = _words_of(texts)[1] if unit == "characters" else texts
        terms = np.array(sorted(set(chain.from_iterable(map(_cutter(unit), pieces)))), object)
        every = cls(unit, terms.tolist(), np.ones(len(terms)))
        counts = np.bincount(every.counts(texts).indices, minlength=len(terms))
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        fewest = 2 if len(texts) > _FEW_TEXTS else 1
        kept = kept[counts[kept] >= fewest]
        rarity = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        return cls(unit, terms[kept].tolist(), rarity)

    @property
    def names(self) -> list[str]:
        """A piece of a word has dots where the word goes on, as in "…etu…"."""
        if self.unit == "words":
            return self.terms
        if self.unit == "signs":
            return [term.replace(" ", "") for term in self.terms]
        return [f"…{term}…".replace("… ", "").replace(" …", "") for term in self.terms]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    def __getstate__(self) -> dict[str, object]:
        return {"unit": self.unit, "terms": self.terms, "rarity": self.rarity}

    def counts(self, texts: Sequence[str]) -> Sparse:
        """How often each text has each term."""
        if self.unit != "characters":
            return self._counts_in(texts)
        # Character n-grams lie within words, so each distinct word need be cut up only once.
        word_counts, words = _words_of(texts)
        return word_counts @ self._counts_in(words)

    def _counts_in(self, texts: Iterable[str]) -> Sparse:
        return _counted(map(_cutter(self.unit), texts), self._places)

    def __call__(self, texts: Sequence[str]) -> Sparse:
        table = self.counts(texts)
        table.sort_indices()
        values = (1 + np.log(table.data)) * self.rarity[table.indices]
        rows = np.repeat(np.arange(len(texts)), np.diff(table.indptr))
        table.data = values * reciprocal(np.sqrt(np.bincount(rows, values**2)))[rows]
        return table

    def by_word(self, texts: Sequence[str], amounts: Sparse) -> tuple[Sparse, list[str]]:
        """The texts' amounts for its terms, moved to their words and phrases, and those.

        That of a character n-gram is shared among the words that hold it.
        """
        blocks = []
        names = []
        if self.unit == "characters":
            word_counts, words = _words_of(texts)
            in_words = self._counts_in(words)
            counts = word_counts @ in_words
            shares = amounts * with_entries(counts, 1 / counts.data)
            blocks.append(word_counts * (shares @ in_words.T))
            names += [word.strip(punctuation) or word for word in words]
            amounts = amounts - amounts * (counts > 0)
        used = np.unique(amounts.indices)
        blocks.append(amounts[:, used])
        terms = [self.terms[k] for k in used.tolist()]
        names += [term.replace(" ", "") for term in terms] if self.unit == "signs" else terms
        return sparse.hstack(blocks, format="csr"), names


@cache
def _cutter(unit: str) -> Callable[[str], list[str]]:
    """The function that lists a text's terms."""
    # This is slow to import, and a model of numbers does not need it.
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(**ANALYSERS[unit]).build_analyzer()


def _words_of(texts: Iterable[str]) -> tuple[Sparse, list[str]]:
    """How often each text has each word, and those words. A word is what spaces part."""
    split = [text.lower().split() for text in texts]
    words = list(dict.fromkeys(chain.from_iterable(split)))
    return _counted(split, {word: place for place, word in enumerate(words)}), words


def _counted(rows: Iterable[list[str]], places: dict[str, int]) -> Sparse:
    """How often each row lists each of the terms that have a place."""
    columns = array("i")
    counts = array("d")
    ends = [0]
    for row in rows:
        found = Counter(map(places.get, row, repeat(-1)))
        found.pop(-1, None)
        columns.extend(found)
        counts.extend(found.values())
        ends.append(len(columns))
    starts = np.array(ends, np.int32 if ends[-1] < 2**31 else np.int64)
    shape = len(ends) - 1, len(places)
    return sparse.csr_array((np.array(counts), np.array(columns), starts), shape)


@dataclass
class Texts:
    """Its `terms`, and then the embedding of a `pretrained` encoder, all counting alike."""

    terms: list[Terms]
    pretrained: Pretrained | None

    @classmethod
    def learn(cls, column: pd.Series, model: str | os.PathLike[str] | None = None) -> Self:
        terms = [Terms.learn(unit, column.dropna().unique()) for unit in ANALYSERS]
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

    @property
    def _phrase(self) -> str:
        terms = "tf-idf of word and character n-grams"
        if self.pretrained is None:
            return terms
        return f"{terms} with embeddings from {self.pretrained.name}"

    def by_word(self, texts: Sequence[str], amounts: Sparse) -> tuple[Sparse, list[str]]:
        """The texts' amounts for its features, moved to words and phrases, and their suffixes.

        A suffix may recur.
        """
        blocks = []
        suffixes = []
        start = 0
        for part in self.terms:
            block, words = part.by_word(texts, amounts[:, start : start + len(part.terms)])
            blocks.append(block)
            suffixes += [f": {word}" for word in words]
            start += len(part.terms)
        blocks.append(sparse.csr_array(amounts[:, start:].sum(axis=1)[:, None]))
        suffixes.append(" (embedding)" if self.pretrained else "")
        return sparse.hstack(blocks, format="csr"), suffixes

    def __call__(self, column: pd.Series) -> Sparse:
        places: dict[str, int] = {}
        rows = [places.setdefault(text, len(places)) for text in texts_of(column)]
        texts = list(places)
        parts = [part(texts) for part in self.terms]
        if self.pretrained is not None:
            parts.append(sparse.csr_array(self.pretrained(texts)))
        table = sparse.hstack(parts or [sparse.csr_array((len(texts), 1))], format="csr")
        table.data /= np.sqrt(len(parts))
        return table if len(texts) == len(rows) else table[np.array(rows)]


def texts_of(column: pd.Series) -> list[str]:
    """A converted column's texts, with "" for a gap."""
    return [cell if isinstance(cell, str) else "" for cell in column.tolist()]
