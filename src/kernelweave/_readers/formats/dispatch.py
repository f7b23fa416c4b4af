"""Which reader a file needs."""

from kernelweave._checks import listing
from kernelweave._extras import require
from kernelweave._readers.formats.anndata import read_anndata
from kernelweave._readers.formats.block import Bundle, Variables
from kernelweave._readers.formats.delimited import read_delimited
from kernelweave._readers.formats.files import ARRAY_SUFFIXES, Address, InputError, check_bytes
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.libsvm import is_libsvm, read_libsvm
from kernelweave._readers.formats.matlab import read_matlab
from kernelweave._readers.formats.numpy_files import read_npy, read_npz
from kernelweave._readers.formats.options import SIDE_FILES, Precedent, TableOptions
from kernelweave._readers.formats.workbooks import read_workbook

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHER_PROGRAMS = (
    *(".rds", ".rdata", ".rda", ".pkl", ".pickle", ".json", ".jsonl", ".sav", ".dta", ".arff"),
    *(".mtx", ".feather", ".h5", ".loom", ".cls"),
)


def read_file(
    address: Address, options: TableOptions, precedent: Precedent
) -> dict[str, Grid] | Bundle | Variables:
    """Tables by the name of their sheet, or the arrays that the file holds."""
    path = address.path
    suffix = address.suffix
    if suffix in _OTHER_PROGRAMS:
        raise InputError(f"{path}: {suffix} files are not read. Export each table as CSV.")
    if suffix in (*ARRAY_SUFFIXES, *_WORKBOOKS) and suffix != path.suffix.lower():
        raise InputError(f"{path}: only text is read compressed. Unpack it first.")
    check_bytes(path, path.stat().st_size, "bytes")
    if suffix in ARRAY_SUFFIXES:
        if suffix == ".npy":
            return read_npy(path, options)
        if suffix == ".mat":
            return read_matlab(path)
        if suffix == ".npz":
            return read_npz(path, None if options.scope in SIDE_FILES else address.part)
        return read_anndata(path, address.part, with_views=options.scope not in SIDE_FILES)
    if suffix in _WORKBOOKS:
        return read_workbook(path, address.part, options)
    if address.part is not None:
        raise InputError(
            f"{path} has no parts such as {listing([address.part])}. To name a column, use "
            "--label-column or --columns."
        )
    if suffix == ".parquet":
        require("pyarrow", "parquet", f"Reading {path}")
        from kernelweave._readers.formats.parquet import read_parquet

        return {"data": read_parquet(path)}
    if is_libsvm(address):
        return read_libsvm(path)
    return {"data": read_delimited(path, options, precedent)}
