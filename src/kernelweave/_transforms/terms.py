"""From a column of text to numbers: tf-idf of its terms, and a pretrained embedding."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from string import punctuation
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Sparse, Table
from kernelweave._data.converters.words import UNSPACED
from kernelweave._transforms.pretrained import Pretrained

if TYPE_CHECKING:  # slow to import, and a model of numbers does not need it
    from sklearn.feature_extraction.text import CountVectorizer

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
    def learn(cls, unit: str, texts: Array) -> Self:
        """From the distinct texts, so that repeating a row is the same as weighting it."""
        from sklearn.feature_extraction.text import CountVectorizer

        if not any(map(CountVectorizer(**ANALYSERS[unit]).build_analyzer(), texts)):
            return cls(unit, [], np.zeros(0))
        counter = CountVectorizer(**ANALYSERS[unit])
        counts = (_counted(counter.fit_transform, unit, texts) > 0).sum(axis=0)
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_TERMS])
        fewest = 2 if len(texts) > _FEW_TEXTS else 1
        kept = kept[counts[kept] >= fewest]
        rarity = 1 + np.log((1 + len(texts)) / (1 + counts[kept]))
        return cls(unit, counter.get_feature_names_out()[kept].tolist(), rarity)

    @property
    def names(self) -> list[str]:
        """A piece of a word has dots where the word goes on, as in "…etu…"."""
        if self.unit == "words":
            return self.terms
        if self.unit == "signs":
            return [term.replace(" ", "") for term in self.terms]
        return [f"…{term}…".replace("… ", "").replace(" …", "") for term in self.terms]

    @cached_property
    def _counter(self) -> "CountVectorizer":
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(vocabulary=self.terms, dtype=np.float64, **ANALYSERS[self.unit])

    @cached_property
    def cut(self) -> Callable[[str], list[str]]:
        return self._counter.build_analyzer()

    def __getstate__(self) -> dict[str, object]:
        return {"unit": self.unit, "terms": self.terms, "rarity": self.rarity}

    def __call__(self, texts: Array) -> Sparse:
        from sklearn.preprocessing import normalize

        counts = _counted(self._counter.transform, self.unit, texts)
        counts.data = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        return normalize(counts, copy=False)


def _counted(count: Callable[[Array], Sparse], unit: str, texts: Array) -> Sparse:
    """Character n-grams lie within words, so each distinct word need be cut up only once."""
    from sklearn.feature_extraction.text import CountVectorizer

    if unit != "characters" or not any(text.split() for text in texts):
        return sparse.csr_array(count(texts))
    splitter = CountVectorizer(analyzer=str.split)
    return sparse.csr_array(splitter.fit_transform(texts) @ count(splitter.get_feature_names_out()))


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

    def by_word(self, text: str, amounts: Array) -> dict[str, float]:
        """One text's amount for each feature, summed under the suffixes of its words and phrases.

        That of a character n-gram is shared among the words that hold it.
        """
        totals = defaultdict[str, float](float)
        start = 0
        for part in self.terms:
            words = defaultdict[str, list[str]](list)
            for word in text.lower().split() if part.unit == "characters" else ():
                for term in part.cut(word):
                    words[term].append(word.strip(punctuation) or word)
            for k in np.flatnonzero(amounts[start : start + len(part.terms)]):
                term = part.terms[k].replace(" ", "") if part.unit == "signs" else part.terms[k]
                owners = words.get(term, [term])
                for word in owners:
                    totals[f": {word}"] += amounts[start + k] / len(owners)
            start += len(part.terms)
        return totals | ({" (embedding)": amounts[start:].sum()} if self.pretrained else {})

    def __call__(self, column: pd.Series) -> Sparse:
        codes, texts = pd.factorize(column.fillna("").to_numpy(object))
        parts: list[Table] = [part(texts) for part in self.terms]
        if self.pretrained is not None:
            parts.append(self.pretrained(list(texts)))
        blocks = [sparse.csr_array(part) for part in parts or [np.zeros((len(texts), 1))]]
        return sparse.hstack(blocks, format="csr")[codes] / np.sqrt(len(blocks))
