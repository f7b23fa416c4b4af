"""Model files: a zip of JSON and arrays. docs/model-files.md describes the format."""

import hashlib
import io
import json
import os
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import kernelweave
from kernelweave._arrays import Array
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._io.atomic import replacing
from kernelweave._io.model_codec import Encoder, decode

FORMAT = 1
_MANIFEST, _DIGEST = "model.json", "sha256"
# We write without compression, so a file that unpacks to much more than its size is not ours.
_MOST_EXPANSION = 50


class ModelFileError(ValueError):
    """The file is not a model that this release can open."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file. An earlier file there survives any failure."""
    if not isinstance(model, MultiViewEstimator):
        raise TypeError(
            f"save takes a fitted kernelweave estimator, not a {type(model).__name__}. From a "
            "search, pass its best_estimator_."
        )
    model._check_fitted()
    encode = Encoder()
    manifest = {"format": FORMAT, "kernelweave": kernelweave.__version__, "model": encode(model)}
    digest = hashlib.sha256()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> None:
            digest.update(content)
            archive.writestr(zipfile.ZipInfo(name), content)

        add(_MANIFEST, json.dumps(manifest, allow_nan=False).encode())
        for position, array in enumerate(encode.arrays):
            buffer = io.BytesIO()
            np.lib.format.write_array(buffer, np.asarray(array, order="C"), (1, 0), False)
            add(f"{position}.npy", buffer.getvalue())
        add(_DIGEST, digest.hexdigest().encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code in the file is run.

    Raises ValueError if the file is damaged, is not a model, or needs a newer release.
    """
    with Path(path).open("rb") as file:
        try:
            return _read(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot open {path}: {error}") from None
        except Exception as error:  # a damaged file can make any layer below raise anything
            raise ModelFileError(
                f"Cannot open {path}: it is damaged, or is not a kernelweave model file ({error}). "
                "Copy it again, or fit and save the model anew."
            ) from error


def _read(archive: zipfile.ZipFile, size: int) -> Any:
    if sum(member.file_size for member in archive.infolist()) > _MOST_EXPANSION * size + 10**6:
        raise ValueError("it would unpack to far more than its own size")

    def content(name: str) -> bytes:
        member = archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it uses an unknown compression")
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    text = content(_MANIFEST)
    manifest = json.loads(text)
    if manifest["format"] > FORMAT:
        raise ModelFileError(
            f"it has format {manifest['format']}, from a newer release, and this one reads up to "
            f"format {FORMAT}. Upgrade kernelweave."
        )
    blobs = [content(f"{position}.npy") for position in range(len(archive.infolist()) - 2)]
    digest = hashlib.sha256(text)
    for blob in blobs:
        digest.update(blob)
    if digest.hexdigest().encode() != content(_DIGEST):
        raise ValueError("its checksum does not match, so it has been altered")
    model = decode(manifest["model"], cache(lambda position: _array(blobs[position])))
    if not isinstance(model, MultiViewEstimator):
        raise TypeError("it holds no estimator")
    model._check_fitted()
    return model


def _array(blob: bytes) -> Array:
    """Unlike np.load, this allocates no more than the bytes that are really there."""
    stream = io.BytesIO(blob)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(blob, dtype, offset=stream.tell()).reshape(shape).copy()
