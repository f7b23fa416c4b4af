"""Libraries that only some features need."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import a module, or say what needs it and which extra installs it.

    `package` is what pip calls it, if that is not the module's name.
    """
    try:
        return import_module(module)
    except ImportError:
        library = package or module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {library}. Install it with: pip install {library} "
            f'(or pip install ".[{extra}]" in a clone of kernelweave).'
        ) from None
