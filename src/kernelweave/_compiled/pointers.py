"""Reaching any number of arrays from one compiled function, by their addresses."""

from typing import Any

from numba import extending, types

_intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument


@_intrinsic
def pointer_like(_: Any, array: Any, address: Any) -> Any:
    """An address as a pointer to this array's type of element."""
    pointer = types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(pointer))

    return pointer(array, types.intp), generate
