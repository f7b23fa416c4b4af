"""The tagged elements of a MATLAB file of version 5 to 7, checked before SciPy reads them.

SciPy crashes on an element of the wrong type, and gives up on a file that ends in stray bytes, as
some published ones do.
"""

import io
import struct
import zlib
from pathlib import Path

from kernelweave._readers.formats.files import MOST_ARRAY_BYTES, InputError, check_size

_HEADER_BYTES, _MATRIX, _COMPRESSED = 128, 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # numbers and text
# By a matrix's class, the plain elements that follow its flags: its shape, its name and its data.
_PARTS = {4: 3, 5: 5} | dict.fromkeys(range(6, 16), 3)
_COMPLEX = 1 << 11


def checked_variables(path: Path) -> io.BytesIO:
    """The file without compression, and without whatever follows its last variable."""
    content = memoryview(path.read_bytes())
    tag = struct.Struct("<II" if content[126:128] == b"IM" else ">II")
    out, end = io.BytesIO(), _HEADER_BYTES
    out.write(content[:end])
    while end + tag.size <= len(content):
        kind, size = tag.unpack_from(content, end)
        if kind not in (_MATRIX, _COMPRESSED):
            break
        start, end = end, end + tag.size + size
        if end > len(content):
            raise InputError(f"{path} is cut short. Copy or download it again.")
        variable: bytes | memoryview = content[start:end]
        if kind == _COMPRESSED:
            stream = zlib.decompressobj()
            size = tag.unpack(stream.decompress(variable[tag.size :], tag.size))[1]
            check_size(path, out.tell() + size, MOST_ARRAY_BYTES, "bytes when unpacked")
            # A byte more than there should be, to reach the checksum.
            body = stream.decompress(stream.unconsumed_tail, size + 1)
            if len(body) > size:
                raise ValueError("a variable is longer than it says")
            variable = tag.pack(_MATRIX, len(body)) + body
        _check_types(variable, tag)
        out.write(variable)
    out.seek(0)
    return out


def _check_types(variable: bytes | memoryview, tag: struct.Struct) -> None:
    position = owed = 0
    while position + tag.size <= len(variable):
        kind, size = tag.unpack_from(variable, position)
        position += tag.size
        if kind == _MATRIX and not owed:
            if size:
                flags = tag.unpack_from(variable, position + tag.size)[0]
                position += 2 * tag.size
                owed = _PARTS.get(flags & 0xFF, 0)
                owed += bool(owed and flags & _COMPLEX)
        elif kind & 0xFFFF in _PLAIN_TYPES:
            is_within_tag = kind > 0xFFFF
            position += 0 if is_within_tag else size + -size % 8
            owed = max(owed - 1, 0)
        else:
            raise ValueError("an element has the wrong type")
    if owed:
        raise ValueError("a matrix lacks its data")
