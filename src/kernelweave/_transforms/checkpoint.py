"""A pretrained model's place on the hub or on disk, pinned so that it cannot change unnoticed."""

import hashlib
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from kernelweave._arrays import Array
from kernelweave._extras import require
from kernelweave._runtime.resources import device_in_use

_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model")

Item = TypeVar("Item")


@dataclass
class Checkpoint(ABC, Generic[Item]):
    """A model: its `name` on the hub, at the commit `revision`; or its folder, and a `digest`.

    It is loaded when it is first needed, and gives `width` numbers for each item. A subclass says
    what it `reads`, the `extra` that it needs, and the `owners` among whom a bare name is sought.
    """

    reads: ClassVar[str]
    extra: ClassVar[str]
    owners: ClassVar[tuple[str, ...]] = ()

    name: str
    revision: str | None
    width: int
    digest: str | None = None

    @classmethod
    def pinned(cls, model: str | os.PathLike[str], blank: Item) -> Self:
        """The model as it is today. A `blank` item shows its width."""
        if Path(model).is_dir():
            found = cls(str(Path(model).resolve()), revision=None, width=1)
            found.digest = found._present_digest()
        else:
            found = cls(*cls.on_hub(str(model)), width=1)
        found.width = found._embed([blank], found.digest, device_in_use()).shape[1]
        return found

    def __call__(self, items: list[Item]) -> Array:
        """Rows of unit length."""
        digest = self._present_digest()
        if self.digest in (None, digest):
            found = self._embed(items, digest, device_in_use())
            if found.shape[1] == self.width:
                return found.astype(np.float64)
        raise ValueError(
            f"The {self.reads} model {self.name!r} has changed since the fit. Put the earlier one "
            "back, or fit again."
        )

    @abstractmethod
    def _embed(self, items: list[Item], digest: str | None, device: str) -> Array:
        """The embeddings by the model whose files now have this digest."""

    def _present_digest(self) -> str | None:
        """Of the files of a model in a folder. They are read again only if they change."""
        if self.revision:
            return None
        folder = Path(self.name)
        if not folder.is_dir():
            raise ValueError(f"The folder of the {self.reads} model, {folder}, does not exist.")
        files = [file for file in sorted(folder.rglob("*")) if file.suffix in _MODEL_FILES]
        visible = [file for file in files if not file.relative_to(folder).parts[0].startswith(".")]
        digests = [_digest(file, file.stat().st_ctime_ns, file.stat().st_ino) for file in visible]
        return hashlib.sha256(b"".join(digests)).hexdigest()

    @classmethod
    def library(cls, module: str) -> ModuleType:
        return require(module, cls.extra, f"A pretrained {cls.reads} model")

    @classmethod
    def file(cls, name: str, file: str, revision: str | None) -> Path | None:
        """A file of the model at a revision, or in its folder if there is none."""
        if revision:
            return cls._hub_file(name, file, revision)
        return Path(name, file) if Path(name, file).exists() else None

    @classmethod
    def own_code_refusal(cls, name: str) -> ValueError:
        return ValueError(f"The {cls.reads} model {name!r} needs its own code, which is never run.")

    @classmethod
    def _hub_file(cls, name: str, file: str, revision: str | None) -> Path | None:
        hub = cls.library("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(name, file, revision=revision))
        except hub.errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot fetch the {cls.reads} model {name!r}: {error}") from None

    @classmethod
    @lru_cache
    def on_hub(cls, model: str) -> tuple[str, str]:
        """A model's full name and its latest revision."""
        owned = [] if "/" in model else [f"{owner}/{model}" for owner in cls.owners]
        fault = ValueError(
            f"The {cls.reads} model {model!r} is not a folder, and cannot be fetched."
        )
        for name in [*owned, model]:
            try:
                file = cls._hub_file(name, "config.json", None)
                file = file or cls._hub_file(name, "modules.json", None)
            except ValueError as error:
                fault = error
                continue
            if file is not None:
                return name, file.parent.name
        raise fault


@lru_cache
def _digest(path: Path, changed_at: int, inode: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
