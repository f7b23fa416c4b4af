"""Embeddings of text by a sentence-transformers model, which is loaded when it is first needed."""

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._transforms.checkpoint import Checkpoint
from kernelweave._transforms.memo import Memo

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_SPARE_TOKENS = 8  # for those that a model adds, and for a word that is cut


@dataclass
class Pretrained(Checkpoint[str]):
    """A text model. With `reads_all`, a text past its limit is the mean of its pieces, not cut."""

    reads = "text"
    extra = "text"
    owners = ("sentence-transformers",)

    reads_all: bool = False

    @classmethod
    def named(cls, model: str | os.PathLike[str]) -> Self:
        cls.library("sentence_transformers")  # before anything is fetched
        found = cls.pinned(model, blank="")
        found.reads_all = True
        return found

    def _embed(self, items: list[str], digest: str | None, device: str) -> Array:
        embedder = _loaded(self.name, self.revision, digest, device)
        return embedder.of_whole(items) if self.reads_all else embedder.of_start(items)


class _Embedder:
    """A loaded model. `of_start` embeds as much of each text as the model takes."""

    def __init__(self, model: "SentenceTransformer") -> None:
        self._model = model
        self.of_start = Memo(self._encode)

    def _encode(self, texts: list[str]) -> Array:
        found = self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(found)

    def of_whole(self, texts: list[str]) -> Array:
        pieces = list(map(self._pieces, texts))
        found = self.of_start([piece for own in pieces for piece in own])
        sums = np.add.reduceat(found, np.cumsum([0, *map(len, pieces)])[:-1])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _pieces(self, text: str) -> list[str]:
        """The text in the fewest equal parts that the model takes."""
        limit = max((self._model.max_seq_length or np.inf) - _SPARE_TOKENS, 1)
        if len(text.encode()) <= limit:  # no token is shorter than a byte
            return [text]
        tokens = self._model.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        starts = [start for start, _ in tokens["offset_mapping"]]
        count = int(np.ceil(len(starts) / limit))
        cuts = [starts[len(starts) * k // count] for k in range(1, count)]
        return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str | None, digest: str | None, device: str) -> _Embedder:
    library = Pretrained.library("sentence_transformers")
    # The library imports whatever classes this file names, and trusts the code in any folder.
    file = Pretrained.file(name, "modules.json", revision)
    for module in json.loads(file.read_bytes()) if file else ():
        if not module["type"].startswith("sentence_transformers."):
            raise Pretrained.own_code_refusal(name)
    model = library.SentenceTransformer(
        name, revision=revision, device=device, trust_remote_code=False
    )
    return _Embedder(model)
