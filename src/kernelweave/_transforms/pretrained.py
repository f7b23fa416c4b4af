"""Embeddings of text by a sentence-transformers model, which is loaded when it is first needed."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._extras import require
from kernelweave._runtime.resources import device_in_use

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_MOST_REMEMBERED = 10**8  # numbers, for each model
_SPARE_TOKENS = 8  # for those that a model adds, and for a word that is cut
_PURPOSE = "A pretrained text model"
_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")


@dataclass
class Pretrained:
    """A text model: its `name` on the hub, at the commit `revision`; or its folder, and a `digest`.

    With `reads_all`, a text past the model's limit is the mean of its pieces, and is not cut.
    """

    name: str
    revision: str | None
    width: int
    digest: str | None = None
    reads_all: bool = False

    @classmethod
    def named(cls, model: str | os.PathLike[str]) -> Self:
        if Path(model).is_dir():
            name = str(Path(model).resolve())
            found = cls(name, revision=None, width=1, digest=_digest(name), reads_all=True)
        else:
            name, revision = _on_hub(str(model))
            found = cls(name, revision, width=1, reads_all=True)
        found.width = found._embeddings([""]).shape[1]
        return found

    def __call__(self, texts: Array) -> Array:
        """Rows of unit length."""
        found = self._embeddings(list(texts))
        if found.shape[1] != self.width:
            raise self._changed()
        return found.astype(np.float64)

    def _embeddings(self, texts: list[str]) -> Array:
        digest = None if self.revision else _digest(self.name)
        if self.digest not in (None, digest):
            raise self._changed()
        embedder = _loaded(self.name, self.revision, digest, device_in_use())
        return embedder.of_whole(texts) if self.reads_all else embedder.of_start(texts)

    def _changed(self) -> ValueError:
        return ValueError(
            f"The text model {self.name!r} has changed since the fit. Put the earlier one back, or "
            "fit again."
        )


class _Embedder:
    """A loaded model. It remembers its texts, so that folds and searches encode each one once."""

    def __init__(self, model: "SentenceTransformer") -> None:
        self._model = model
        self._known: dict[str, Array] = {}

    def of_start(self, texts: list[str]) -> Array:
        """The embedding of as much of each text as the model takes."""
        known = self._known
        new = [text for text in dict.fromkeys(texts) if text not in known]
        if new:
            found = self._model.encode(new, normalize_embeddings=True, show_progress_bar=False)
            known.update(zip(new, np.asarray(found), strict=True))
            if len(known) * found.shape[1] > _MOST_REMEMBERED:
                self._known = {}
        return np.array([known[text] for text in texts])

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


def _digest(folder: str) -> str:
    """Of the files that make up the model in a folder. They are read again only if they change."""
    if not Path(folder).is_dir():
        raise ValueError(f"The folder of the text model, {folder}, does not exist.")
    files = [file for file in sorted(Path(folder).rglob("*")) if file.suffix in _MODEL_FILES]
    visible = [file for file in files if not file.relative_to(folder).parts[0].startswith(".")]
    digests = (_file_digest(file, file.stat().st_ctime_ns, file.stat().st_ino) for file in visible)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@lru_cache
def _file_digest(path: Path, changed_at: int, inode: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _hub_file(name: str, file: str, revision: str | None) -> Path | None:
    hub = require("huggingface_hub", "text", _PURPOSE)
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except hub.errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot fetch the text model {name!r}: {error}") from None


@lru_cache
def _on_hub(model: str) -> tuple[str, str]:
    """A model's full name and its latest revision. A name without an owner is first looked for
    among sentence-transformers' own.
    """
    require("sentence_transformers", "text", _PURPOSE)
    fault = ValueError(f"The text model {model!r} is not a folder, and cannot be fetched.")
    for name in [model] if "/" in model else [f"sentence-transformers/{model}", model]:
        try:
            file = _hub_file(name, "modules.json", None) or _hub_file(name, "config.json", None)
        except ValueError as error:
            fault = error
            continue
        if file is not None:
            return name, file.parent.name
    raise fault


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str | None, digest: str | None, device: str) -> _Embedder:
    library = require("sentence_transformers", "text", _PURPOSE)
    # The library imports whatever classes this file names, and trusts the code in any folder.
    file = _hub_file(name, "modules.json", revision) if revision else Path(name, "modules.json")
    for module in json.loads(file.read_bytes()) if file and file.exists() else ():
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"The text model {name!r} needs its own code, which is never run.")
    model = library.SentenceTransformer(
        name, revision=revision, device=device, trust_remote_code=False
    )
    return _Embedder(model)
