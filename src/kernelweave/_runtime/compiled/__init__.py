"""Every numba routine. Submodules load on first use, as importing numba takes a while.

Compiled routines fill arrays and return none: to hand one back, numba calls into Python, and a
Ctrl-C that is waiting there turns into a SystemError.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelweave._runtime.compiled import cycles as cycles
    from kernelweave._runtime.compiled import moves as moves
    from kernelweave._runtime.compiled import pairs as pairs


def __getattr__(name: str) -> ModuleType:
    if name.startswith("__"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
