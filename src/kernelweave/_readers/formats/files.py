"""Opening files, within limits on their size."""

import bz2
import gzip
import lzma
import os
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from kernelweave._arrays import Array

FileName = str | os.PathLike[str]

MOST_TABLE_BYTES = 2 * 10**9
MOST_ARRAY_BYTES = 16 * 10**9
MOST_CELLS = 250 * 10**6
MOST_ROWS = MOST_COLUMNS = 20 * 10**6
# A table may unpack to this many times its size, or to the allowance if that is more.
_MOST_EXPANSION = 200
_ALLOWANCE = 250 * 10**6
_PIECE = 1 << 22
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5ad", ".h5mu")
_PARQUET_SUFFIXES = (".parquet", ".pq")


class InputError(ValueError):
    """A file cannot be read as it stands.

    `read_data`, `read_table` and `read_gmt` raise it. The message names the file and says what to
    do. It is a ValueError.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from pathlib import Path
    >>> Path("empty.csv").touch()
    >>> try:
    ...     kw.read_table("empty.csv")
    ... except kw.InputError as error:
    ...     print(error)
    empty.csv is empty.
    """


def _only_member(packed: IO[bytes]) -> IO[bytes]:
    with zipfile.ZipFile(packed) as archive:
        files = [member for member in archive.infolist() if not member.is_dir()]
        members = [member for member in files if not member.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise InputError(
                f"{packed.name} holds {len(members)} files. Unpack it, and name each table."
            )
        return archive.open(members[0])


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


@dataclass(frozen=True)
class Address:
    """A file or Parquet folder, or with `FILE:PART` a sheet, variable or modality of it."""

    path: Path
    part: str | None = None

    @classmethod
    def find(cls, given: str | os.PathLike[str]) -> Self | None:
        path, _, part = os.fspath(given).rpartition(":")
        # `given` may be a column's name. Path's methods raise on some names, and os.path does not.
        for name, within in ((os.path.expanduser(given), None), (os.path.expanduser(path), part)):
            if os.path.exists(name) and (not os.path.isdir(name) or _holds_parquet(Path(name))):
                return cls(Path(name), within)
        return None

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Self:
        address = cls.find(given)
        if address is None:
            fault = "is a folder with no Parquet file" if os.path.isdir(given) else "does not exist"
            raise InputError(f"{given} {fault}.")
        return address

    @property
    def suffix(self) -> str:
        """The extension that gives the format, such as .csv for data.csv.gz."""
        packed = self.path.suffix.lower() in _UNPACKERS
        suffix = (self.path.with_suffix("") if packed else self.path).suffix.lower()
        return ".parquet" if suffix in _PARQUET_SUFFIXES or self.path.is_dir() else suffix


def _holds_parquet(folder: Path) -> bool:
    return any(file.suffix.lower() in _PARQUET_SUFFIXES for file in folder.rglob("*"))


def check_size(source: object, size: float, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{source} is too large: it holds more than the limit of {limit:,} {unit}. Use fewer "
            "samples or columns, or load it in Python and pass the arrays to an estimator."
        )


def check_cells(source: object, count: float) -> None:
    check_size(source, count, MOST_CELLS, "cells")


def check_bytes(path: Path, size: float, unit: str = "bytes when unpacked") -> None:
    """Files of arrays have a higher limit than tables."""
    is_arrays = path.suffix.lower() in ARRAY_SUFFIXES
    check_size(path, size, MOST_ARRAY_BYTES if is_arrays else MOST_TABLE_BYTES, unit)


def unpacked_limit(packed_size: int) -> int:
    return min(MOST_TABLE_BYTES, max(_ALLOWANCE, _MOST_EXPANSION * packed_size))


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    is_arrays = path.suffix.lower() in ARRAY_SUFFIXES
    limit = MOST_ARRAY_BYTES if is_arrays else unpacked_limit(path.stat().st_size)
    check_size(path, size, limit, "bytes when unpacked")


@contextmanager
def reading(path: Path, kind: str, remedy: str = "Save it again") -> Iterator[None]:
    """Name the file in whatever a library raises on a damaged one."""
    try:
        yield
    except (InputError, ImportError, PermissionError):
        raise
    except MemoryError:
        raise InputError(f"{path} needs more memory than there is, or is damaged.") from None
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not {kind} ({str(error).rstrip('.')}). {remedy}."
        ) from error


def read_bytes(path: Path, first: int | None = None) -> bytearray:
    """The file's content, unpacked; or only its `first` bytes."""
    unpack = _UNPACKERS.get(path.suffix.lower(), nullcontext)
    content = bytearray()
    with path.open("rb") as packed, reading(path, f"a {path.suffix} file"), unpack(packed) as file:
        while (first is None or not content) and (piece := file.read(first or _PIECE)):
            content += piece
            limit = MOST_TABLE_BYTES if file is packed else unpacked_limit(packed.tell())
            check_size(path, len(content), limit, "bytes when unpacked")
    return content


def read_text(path: Path, encoding: str, flag: str) -> str:
    content = read_bytes(path)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}, is not {encoding} text. Save it as CSV UTF-8, or name its "
            f"encoding: {flag}cp1252 for Excel's plain CSV, {flag}utf-16 for its Unicode text."
        ) from None
    if "\0" in text:
        raise InputError(
            f"{path} holds zero bytes, so it is not {encoding} text. Save it as CSV UTF-8, or "
            f"name its encoding, such as {flag}utf-16."
        )
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


class Hdf5:
    """Reads the datasets of one HDF5 file, and keeps their total within the limit on size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes = 0

    def read(self, dataset: Any, text: bool = False) -> Array:
        if dataset.external or dataset.is_virtual or not self.path.samefile(dataset.file.filename):
            raise InputError(f"{self.path} keeps {dataset.name} in another file. Save it whole.")
        self._bytes += dataset.nbytes
        check_bytes(self.path, self._bytes)
        return dataset.asstr("utf-8")[()] if text else dataset[()]
