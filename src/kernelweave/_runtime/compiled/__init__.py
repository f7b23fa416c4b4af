"""Every numba routine. Submodules load on first use, as importing numba takes a while.

Compiled routines fill arrays and return none: to hand one back, numba calls into Python, and a
Ctrl-C that is waiting there turns into a SystemError.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
