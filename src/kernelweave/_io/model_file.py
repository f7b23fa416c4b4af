"""Model files: a zip of JSON and arrays. docs/model-files.md describes the format."""

import hashlib
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._estimators.base import Estimator
from kernelweave._io.atomic import replacing
from kernelweave._io.model_codec import decode, encode
from kernelweave._version import __version__

FORMAT = 3
_MANIFEST = "model.json"
_DIGEST = "sha256"
_NPY_VERSION = (1, 0)
# Arrays hold flags, numbers, text or times, and never objects.
_KINDS = "biufSUmM"
# We write without compression, so a file that unpacks to much more than its size is not ours.
_MOST_EXPANSION = 50


class ModelFileError(ValueError):
    """The file is not a model that this release can open.

    `load` raises it if a file is damaged, is not a model, or needs a newer release. It is a
    ValueError.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from pathlib import Path
    >>> _ = Path("notes.kw").write_text("not a model")
    >>> try:
    ...     kw.load("notes.kw")
    ... except kw.ModelFileError as error:
    ...     print(str(error).partition(",")[0])
    Cannot open notes.kw: it is damaged
    """


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a file that every later release can open.

    The file holds training rows, such as the support rows, so treat it as you would that data. A
    model with your own kernel function or weighting, or with a scikit-learn transformer in
    `transforms`, is refused; pickle such a model instead.

    Parameters
    ----------
    model : estimator
        Any fitted kernelweave estimator but a `Signature`.
    path : str or path-like
        The file to write. An earlier file there survives any failure.

    See Also
    --------
    load : Reads the file.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> kw.save(kw.MKMEDClassifier(kernels="rbf").fit(X, y), "iris.kw")
    >>> kw.load("iris.kw")
    MKMEDClassifier(kernels='rbf')
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"save takes a fitted kernelweave estimator, not a {type(model).__name__}. From a "
            "search, pass its best_estimator_. Of a Signature, keep the table_."
        )
    parts, arrays = encode(model)
    manifest = {"format": FORMAT, "kernelweave": __version__, **parts}
    decode(manifest, arrays)  # never replace a file by one that cannot be opened
    digest = hashlib.sha256()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> None:
            digest.update(content)
            archive.writestr(zipfile.ZipInfo(name), content)

        add(_MANIFEST, json.dumps(manifest, allow_nan=False).encode())
        for position, array in enumerate(arrays):
            buffer = io.BytesIO()
            by_row = np.asarray(array, order="C")
            np.lib.format.write_array(buffer, by_row, _NPY_VERSION, allow_pickle=False)
            add(f"{position}.npy", buffer.getvalue())
        add(_DIGEST, digest.hexdigest().encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, without running any code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : estimator
        The fitted estimator, with the settings, attributes and scores that it had.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a model, or needs a newer release.

    See Also
    --------
    save : Writes the file.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> kw.save(kw.MKMEDClassifier(kernels="rbf").fit(X, y), "iris.kw")
    >>> kw.load("iris.kw").predict(X[::50])
    array([0, 1, 2])
    """
    with Path(path).open("rb") as file:
        try:
            return _read(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot open {path}: {error}") from None
        except MemoryError:  # sizes are checked first, so the model really is that large
            raise
        except Exception as error:  # a damaged file can make any layer below raise anything
            raise ModelFileError(
                f"Cannot open {path}: it is damaged, or is not a kernelweave model file "
                f"({error!s:.200}). Copy it again, or fit and save the model anew."
            ) from error


def _read(archive: zipfile.ZipFile, size: int) -> Estimator:
    """The estimator in an archive, whose file has this size."""
    members = archive.infolist()
    stated = sum(max(member.file_size, member.compress_size) for member in members)
    if stated > _MOST_EXPANSION * size + 10**6:
        raise ValueError("it would unpack to far more than its own size")
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it uses an unknown compression")
    digest = hashlib.sha256()

    def content(name: str) -> bytes:
        with archive.open(name) as stream:  # a bare read would unpack past the stated size
            blob = stream.read(archive.getinfo(name).file_size)
        digest.update(blob)
        return blob

    manifest = json.loads(content(_MANIFEST))
    number = manifest["format"]
    if type(number) is not int or number < 1:
        raise ValueError("it has no format number")
    if number > FORMAT:
        raise ModelFileError(
            f"it has format {number}, from a newer release, and this one reads up to format "
            f"{FORMAT}. Upgrade kernelweave."
        )
    arrays = [_array(content(f"{position}.npy")) for position in range(len(members) - 2)]
    if digest.hexdigest().encode() != content(_DIGEST):
        raise ValueError("its checksum does not match, so it has been altered")
    try:
        return decode(manifest, arrays)
    except ValueError as error:
        writer = manifest["kernelweave"]
        if writer == __version__:
            raise
        raise ModelFileError(
            f"kernelweave {writer!s:.20} wrote it, and {__version__} cannot read all "
            f"of it ({error!s:.200}). If that release is newer, upgrade kernelweave."
        ) from error


def _array(blob: bytes) -> Array:
    """The array in a .npy file. Unlike np.load, this allocates only for bytes that are there."""
    stream = io.BytesIO(blob)
    if np.lib.format.read_magic(stream) != _NPY_VERSION:
        raise ValueError("an array is in another format")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    if by_column or dtype.kind not in _KINDS or min(shape, default=0) < 0:
        raise ValueError("an array is of another kind")
    values = np.frombuffer(blob, dtype, offset=stream.tell()).reshape(shape)
    return values.astype(dtype.newbyteorder("="))
