"""Which reader a file needs."""

from collections.abc import Callable

from kernelweave._checks import listing
from kernelweave._readers.formats.anndata import read_anndata
from kernelweave._readers.formats.block import Bundle
from kernelweave._readers.formats.delimited import read_delimited
from kernelweave._readers.formats.files import MOST_ARRAY_BYTES, Address, InputError, check_size
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.libsvm import is_libsvm, read_libsvm
from kernelweave._readers.formats.matlab import read_matlab
from kernelweave._readers.formats.numpy_files import read_npy, read_npz
from kernelweave._readers.formats.options import TableOptions
from kernelweave._readers.formats.parquet import read_parquet
from kernelweave._readers.formats.workbooks import read_workbook

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARRAYS: dict[str, Callable[[Address, TableOptions, str | None], Bundle]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".mat": read_matlab,
    ".h5ad": read_anndata,
    ".h5mu": read_anndata,
}
_OTHER_PROGRAMS = (
    *(".rds", ".rdata", ".rda", ".pkl", ".pickle", ".json", ".jsonl", ".sav", ".dta", ".arff"),
    *(".mtx", ".feather", ".h5", ".loom"),
)


def open_file(
    address: Address, options: TableOptions, label: str | None
) -> dict[str, Grid] | Bundle:
    """Tables by the name of their sheet, or arrays. `label` names the variable with the labels."""
    path, suffix = address.path, address.suffix
    if suffix in _OTHER_PROGRAMS:
        raise InputError(f"{path}: {suffix} files are not read. Export each table as CSV.")
    if suffix in (*_ARRAYS, *_WORKBOOKS) and suffix != path.suffix.lower():
        raise InputError(f"{path}: only text is read compressed. Unpack it first.")
    if suffix in _ARRAYS:
        check_size(path, path.stat().st_size, MOST_ARRAY_BYTES)
        return _ARRAYS[suffix](address, options, label)
    if suffix in _WORKBOOKS:
        return read_workbook(path, address.part, options)
    if address.part is not None:
        raise InputError(
            f"{path} has no parts such as {listing([address.part])}. To name a column, use "
            "--label-column or --columns."
        )
    if suffix in (".parquet", ".pq"):
        return {"data": read_parquet(path)}
    if is_libsvm(address):
        return read_libsvm(path)
    return {"data": read_delimited(path, options)}
