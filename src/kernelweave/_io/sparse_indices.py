"""SciPy's compiled loops trust a sparse matrix's indices, and a file's may point anywhere."""

from kernelweave._arrays import Table


def check_indices(matrix: Table) -> None:
    """Raise ValueError unless the matrix is safe to compute with."""
    if not hasattr(matrix, "indptr"):  # the other formats are checked as they are built
        return
    matrix.check_format(full_check=True)
    # SciPy's own check passes over the rest if the last pointer is 0.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("its row pointers do not ascend")
