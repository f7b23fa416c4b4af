"""LIBSVM's sparse text."""

import io
import re
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from kernelweave._readers.formats.block import Block, Bundle
from kernelweave._readers.formats.files import (
    MOST_COLUMNS,
    Address,
    InputError,
    check_size,
    read_bytes,
    reading,
)

_SUFFIXES = (".libsvm", ".svm", ".svmlight")
_LINE = re.compile(rb"^[-+]?[\d.]+(e[-+]?\d+)?[ \t]+(qid:\d+ +)?\d+:[-+]?[\d.]", re.MULTILINE)


def is_libsvm(address: Address) -> bool:
    """LIBSVM's own files have no extension, or one such as .t, so their first lines tell."""
    if address.suffix in (".csv", ".tsv") or not address.path.is_file():
        return False
    if address.suffix in _SUFFIXES:
        return True
    return _LINE.search(read_bytes(address.path, 1 << 16)) is not None


def read_libsvm(path: Path) -> Bundle:
    content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    with reading(path, "in LIBSVM's format, with lines such as '1 3:0.5 7:2'"):
        # Read from 0, so that a column keeps its place whichever columns this file happens to use.
        lines = io.BytesIO(b"\n".join(content.splitlines()))
        values, labels = load_svmlight_file(lines, zero_based=True)
    if not len(labels):
        raise InputError(f"{path} is empty.")
    check_size(path, values.shape[1], MOST_COLUMNS, "columns")
    values = sparse.csr_array(values)
    view = Block(str(path), values, open_ended=True)
    bundle = Bundle(str(path), {"data": view}, {"y": Block(str(path), labels)}, "y")
    # In the format for precomputed kernels, index 0 holds each row's serial number.
    serials = values[:, [0]].toarray().ravel()
    count = np.arange(1, len(labels) + 1)
    if len(labels) > 2 and np.array_equal(np.sort(serials), count):
        values.data[values.indices == 0] = 0
        bundle.notes.append("index 0 only numbers the rows, and is left out")
        if values.shape[1] == len(labels) + 1:
            if not np.array_equal(serials, count):
                raise InputError(f"{path} is a kernel. Sort its lines by their serial numbers.")
            view.values = values[:, 1:]
            view.open_ended = False
            bundle.precomputed = True
    return bundle
