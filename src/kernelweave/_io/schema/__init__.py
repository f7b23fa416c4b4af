"""What a model file stores: every record, its fields, and what each field may hold.

These tables are the format, and the classes are free to hold more. Anyone can give a file a right
checksum, and compiled loops check no bounds, so every position and shape is stated here.

Sizes are letters, and a letter has one value within a record and the records inside it:
t tables, v views, s scores, n stored rows, w columns of a table, m base kernels, k kernels.
"""

from kernelweave._io.schema.checks import Record
from kernelweave._io.schema.model import MODEL

__all__ = ["MODEL", "RECORDS"]

RECORDS = Record.by_name
