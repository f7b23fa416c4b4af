"""Writing a file so that a crash or a full disk leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended without an error.

    It is written as a hidden draft beside `path`, which only a killed process leaves behind.
    """
    if Path(path).exists() and not Path(path).is_file():  # /dev/null or a pipe must stay one
        with open(path, "wb") as device:
            yield device
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():  # first, so that a private file's successor is never public
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)  # the draft's name would mean nothing to the user
        raise
    finally:
        draft.unlink(missing_ok=True)
