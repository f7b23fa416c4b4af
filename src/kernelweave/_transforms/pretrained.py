"""Embeddings of text by a sentence-transformers model, which is loaded when it is first needed."""

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._extras import require

_MOST_REMEMBERED = 10**8  # numbers, for each model


@dataclass
class Pretrained:
    """`name` is a model's on the hub, at the commit `revision`; or a folder, which has none."""

    name: str
    revision: str | None
    width: int

    @classmethod
    def named(cls, model: str | os.PathLike[str]) -> Self:
        if Path(model).is_dir():
            name, revision = str(Path(model).resolve()), None
        else:
            name = str(model) if "/" in str(model) else f"sentence-transformers/{model}"
            revision = _latest_revision(name)
        return cls(name, revision, _loaded(name, revision).embeddings([""]).shape[1])

    def __call__(self, texts: Array) -> Array:
        """Rows of unit length."""
        found = _loaded(self.name, self.revision).embeddings(list(texts))
        if found.shape[1] != self.width:
            raise ValueError(f"The text model {self.name!r} has changed since the fit.")
        return found.astype(np.float64)


class _Embedder:
    """Remembers its texts, so that folds and searches encode each one once."""

    def __init__(self, model: Any) -> None:
        self._model, self._known = model, dict[str, Array]()

    def embeddings(self, texts: list[str]) -> Array:
        known = self._known
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            found = self._model.encode(new, normalize_embeddings=True, show_progress_bar=False)
            known.update(zip(new, found, strict=True))
            if len(known) * found.shape[1] > _MOST_REMEMBERED:
                self._known = {}
        return np.array([known[text] for text in texts])


def _hub_file(name: str, file: str, revision: str | None) -> Path | None:
    hub = require("huggingface_hub", "text", "A pretrained text model")
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except hub.errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot fetch the text model {name!r}: {error}") from None


@lru_cache
def _latest_revision(name: str) -> str:
    require("sentence_transformers", "text", "A pretrained text model")
    if not (file := _hub_file(name, "modules.json", None) or _hub_file(name, "config.json", None)):
        raise ValueError(f"The text model {name!r} is not a folder, and cannot be fetched.")
    return file.parent.name


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str | None) -> _Embedder:
    library = require("sentence_transformers", "text", "A pretrained text model")
    if revision is None and not Path(name).is_dir():
        raise ValueError(f"The folder of the text model, {name}, does not exist.")
    # The library imports whatever classes this file names, and trusts the code in any folder.
    file = _hub_file(name, "modules.json", revision) if revision else Path(name, "modules.json")
    for module in json.loads(file.read_bytes()) if file and file.exists() else ():
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"The text model {name!r} needs its own code, which is never run.")
    return _Embedder(library.SentenceTransformer(name, revision=revision, trust_remote_code=False))
