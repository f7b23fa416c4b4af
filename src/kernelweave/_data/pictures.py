"""One image, in whichever form it was given: checking it, telling it from others, decoding it."""

import hashlib
import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from kernelweave._arrays import Array
from kernelweave._extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 64_000_000
_TOO_LARGE = f"has more than {MOST_PIXELS:,} pixels"
# Pillow knows others, but reads some of them by running another program.
_FORMATS = "JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP", "PPM", "JPEG2000"
# Both black and white drawings show on it.
_BACKGROUND = (128, 128, 128, 255)
_ORIENTATION = 0x0112  # its tag in EXIF
_MOST_BANDS = 4
_REMEMBERED_FILES = 1 << 17

Source: TypeAlias = "Path | bytes | Array | Image"


class NoImage(ValueError):
    """Its message goes on from the name of an image, as in "has several frames"."""


@dataclass(frozen=True)
class Levels:
    """The values of `black` and `white`, in images of floats or else of more than 8 bits."""

    is_float: bool
    black: float
    white: float

    def rounded(self) -> Self:
        """A round range that holds this one, so that most samples of the same images share it."""
        black = 0.0
        is_far_from_zero = self.white / 2 < self.black < self.white
        if self.black < 0 or is_far_from_zero:
            step = _power_above((self.white - self.black) / 4 or 1)
            black = step * math.floor(self.black / step)
        length = _power_above(self.white - black or 1)
        if length >= 256 and black + length - 1 >= self.white:
            length -= 1
        return type(self)(self.is_float, black, black + length)

    def usual(self) -> Self:
        """The least of the customary ranges that holds this one, if any does."""
        for white in (1, 255, 65535):
            if self.black >= 0 and self.white <= white:
                return type(self)(self.is_float, 0, white)
        return self.rounded()


def _power_above(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value))


@dataclass(frozen=True, repr=False)
class Picture:
    """A checked image. Copies share a `digest`. Past 8 bits, `levels` has its extremes."""

    source: Source = field(compare=False)
    digest: str
    levels: Levels | None

    @classmethod
    def of(cls, cell: Any) -> "Picture":
        """Raises `NoImage`."""
        if isinstance(cell, Picture):
            return cell
        if isinstance(cell, Mapping):  # as Hugging Face's data sets store an image
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, str | os.PathLike):
            return _at(Path(os.path.expanduser(cell)).absolute())
        with _faults():
            if isinstance(cell, bytes | bytearray | memoryview):
                content = bytes(cell)
                return cls(content, _digest(content), _levels_in_file(content))
            if isinstance(cell, pillow().Image):
                _check_size(*cell.size)
                levels = _levels(np.asarray(cell)) if _is_deep(cell) else None
                facts = cell.mode, cell.size, cell.getpalette(None), cell.info.get("transparency")
                digest = _digest(cell.tobytes(), *facts, cell.getexif().get(_ORIENTATION))
                return cls(cell, digest, levels)
            values = _as_bands(cell)
            digest = _digest(values.tobytes(), values.shape, values.dtype)
            return cls(values, digest, _levels(values))

    def __repr__(self) -> str:
        if isinstance(self.source, Path):
            return str(self.source)
        return f"<image {self.digest[:8]}>"


@dataclass(frozen=True)
class Shown:
    """A picture, with the `levels` that it is shown at unless it has 8 bits."""

    picture: Picture
    levels: Levels | None

    def key(self) -> tuple[str, Levels | None]:
        """What its pixels depend on. It does not keep the picture alive."""
        return self.picture.digest, self.levels

    @property
    def is_washed_out(self) -> bool:
        """Whether its values go past black or white by more than the range between the two."""
        own = self.picture.levels
        if own is None or self.levels is None:
            return False
        beyond = max(self.levels.black - own.black, own.white - self.levels.white)
        return beyond > self.levels.white - self.levels.black

    def decoded(self) -> "Image":
        """The image upright, opaque and in 8-bit RGB."""
        source = self.picture.source
        try:
            with _faults():
                if isinstance(source, np.ndarray):
                    return _opaque(_from_bands(source, self.levels))
                if isinstance(source, Path | bytes):
                    with _opened(source) as image:
                        return _plain(image, self.levels)
                return _plain(source, self.levels)
        except NoImage as error:
            raise ValueError(f"{self.picture} {error}.") from None


def pillow(module: str = "Image") -> ModuleType:
    return require(f"PIL.{module}", "image", "A column of images", package="pillow")


@contextmanager
def _faults() -> Iterator[None]:
    """Put whatever a decoder raises in our words."""
    library = pillow()
    try:
        yield
    except NoImage:
        raise
    except library.DecompressionBombError:
        raise NoImage(_TOO_LARGE) from None
    except library.UnidentifiedImageError:
        raise NoImage(f"is no image in any of the formats {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError) as error:
        raise NoImage(f"cannot be decoded: {error}") from None


def _digest(content: bytes, *facts: object) -> str:
    digest = hashlib.sha256(content)
    digest.update(repr(facts).encode() if facts else b"")
    return digest.hexdigest()


def _at(path: Path) -> Picture:
    try:
        with _faults():
            if not path.is_file():
                raise NoImage("is no file")
            status = path.stat()
            return _of_file(path, status.st_ctime_ns, status.st_size, status.st_ino)
    except NoImage as error:
        raise NoImage(f"{error} ({path})") from None


@lru_cache(_REMEMBERED_FILES)
def _of_file(path: Path, changed_at: int, size: int, inode: int) -> Picture:
    """A file is read again only if it changes."""
    levels = _levels_in_file(path)  # first, as it refuses a file by its header
    with path.open("rb") as file:
        return Picture(path, hashlib.file_digest(file, "sha256").hexdigest(), levels)


def _opened(source: Path | bytes) -> "Image":
    """The image, of which only the header has been read."""
    library = pillow()
    library.init()
    formats = [name for name in _FORMATS if name in library.OPEN]
    with warnings.catch_warnings(action="ignore", category=library.DecompressionBombWarning):
        return library.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, "r", formats
        )


def _levels_in_file(source: Path | bytes) -> Levels | None:
    with _opened(source) as image:
        _check_size(*image.size)
        # A camera's MPO is one photograph, followed by previews.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise NoImage("has several frames, and not one picture")
        return _levels(np.asarray(image)) if _is_deep(image) else None


def _is_deep(image: "Image") -> bool:
    return image.mode.startswith(("I", "F"))


def _check_size(first: int, second: int) -> None:
    if first * second > MOST_PIXELS:
        raise NoImage(_TOO_LARGE)
    if not first * second:
        raise NoImage("has no pixels")


def _as_bands(cell: Any) -> Array:
    """An array as (height, width, bands), in which PyTorch's has its bands first."""
    values = np.asarray(cell)
    if values.dtype == object and values.ndim == 1:  # as Parquet gives a list of lists
        values = np.array(values.tolist())
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3):
        raise NoImage("is no path, Pillow image, encoded image, or array with 2 or 3 axes")
    values = np.atleast_3d(values)
    if values.shape[2] > _MOST_BANDS:
        values = np.moveaxis(values, 0, 2)
    if not 1 <= values.shape[2] <= _MOST_BANDS:
        raise NoImage(f"has the shape {np.shape(cell)}, with more than {_MOST_BANDS} bands or none")
    _check_size(*values.shape[:2])
    return values * np.uint8(255) if values.dtype == bool else values


def _levels(values: Array) -> Levels | None:
    if values.dtype == np.uint8:
        return None
    least = float(values.min())
    most = float(values.max())
    if not max(abs(least), abs(most)) < 1e300:
        raise NoImage("has NaN or infinity among its pixels")
    return Levels(values.dtype.kind == "f", least, most)


def _from_bands(values: Array, levels: Levels | None) -> "Image":
    if levels is not None:
        shares = (values - np.float64(levels.black)) / (levels.white - levels.black)
        values = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
    return pillow().fromarray(values[:, :, 0] if values.shape[2] == 1 else values)


def _plain(image: "Image", levels: Levels | None) -> "Image":
    image = pillow("ImageOps").exif_transpose(image)
    if _is_deep(image):
        image = _from_bands(np.atleast_3d(np.asarray(image)), levels)
    return _opaque(image)


def _opaque(image: "Image") -> "Image":
    if image.mode == "La":  # which converts to nothing else
        image = image.convert("LA")
    if image.has_transparency_data:
        library = pillow()
        background = library.new("RGBA", image.size, _BACKGROUND)
        image = library.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
