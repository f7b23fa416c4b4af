"""Where arrays live: in NumPy on the host, or in PyTorch."""

import re

from kernelweave._extras import require
from kernelweave._runtime.devices.base import Device, DeviceArray, MissingDeviceError
from kernelweave._runtime.memory import Budget

__all__ = ["Device", "DeviceArray", "MissingDeviceError", "check_device_name", "open_device"]


def check_device_name(name: object) -> None:
    """Refuse what cannot be the `device` argument, on any machine."""
    if not (isinstance(name, str) and re.fullmatch(r"cpu|torch:cpu|cuda(:[0-9]{1,2})?", name)):
        raise ValueError(
            f"device={name!r} is not an option; use 'cpu', 'cuda', a GPU by its number such as "
            "'cuda:1', or 'torch:cpu' for PyTorch on the CPU."
        )


def open_device(name: str, memory: Budget) -> Device:
    """The device that the `device` argument names. `memory` is the host's budget."""
    check_device_name(name)
    if name == "cpu":
        return Device(memory)
    torch = require("torch", "gpu", f"device={name!r}")
    from kernelweave._runtime.devices.pytorch import TorchDevice, open_gpu

    if name == "torch:cpu":
        return TorchDevice(torch.device("cpu"), memory)
    return open_gpu(name, memory)
