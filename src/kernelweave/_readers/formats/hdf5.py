"""Reading from one HDF5 file, within the limit on size."""

from pathlib import Path
from typing import Any

from kernelweave._arrays import Array
from kernelweave._readers.formats.files import MOST_ARRAY_BYTES, InputError, check_size


class Hdf5:
    def __init__(self, path: Path) -> None:
        self.path, self._bytes = path, 0

    def read(self, dataset: Any, text: bool = False) -> Array:
        if dataset.external or dataset.is_virtual or not self.path.samefile(dataset.file.filename):
            raise InputError(f"{self.path} keeps {dataset.name} in another file. Save it whole.")
        self._bytes += dataset.nbytes
        check_size(self.path, self._bytes, MOST_ARRAY_BYTES, "bytes when unpacked")
        return dataset.asstr("utf-8")[()] if text else dataset[()]
