"""Where arrays live: in NumPy on the host, or in PyTorch."""

import re
from typing import Any

from kernelweave._extras import require
from kernelweave._runtime.devices.host import Device, DeviceArray
from kernelweave._runtime.memory import Budget

__all__ = ["Device", "DeviceArray", "MissingDeviceError", "check_device_name", "open_device"]


class MissingDeviceError(RuntimeError, ValueError):
    """This machine, or this build of PyTorch, lacks the device."""


def check_device_name(name: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"cpu|torch:cpu|cuda(:[0-9]{1,2})?", name)):
        raise ValueError(
            f"device={name!r} is not an option; use 'cpu', 'cuda', a GPU by its number such as "
            "'cuda:1', or 'torch:cpu' for PyTorch on the CPU."
        )


def open_device(name: Any, memory: Budget) -> Device:
    """The device that the `device` argument names. `memory` is the host's budget."""
    check_device_name(name)
    if name == "cpu":
        return Device(memory)
    torch = require("torch", "gpu", f"device={name!r}")
    from kernelweave._runtime.devices.pytorch import TorchDevice

    if name == "torch:cpu":
        return TorchDevice(torch.device("cpu"), memory)
    if not torch.cuda.is_available():
        cause = (
            "PyTorch finds no GPU; check the driver with nvidia-smi"
            if torch.backends.cuda.is_built()
            else "this PyTorch was built without CUDA. Install one with it: pip install "
            "--force-reinstall torch (pytorch.org gives the command for each system)"
        )
        raise MissingDeviceError(f"device={name!r} needs a GPU, but {cause}. Or use device='cpu'.")
    # Each thread has its own current GPU, so the number is settled here.
    index, count = int(name[5:] or torch.cuda.current_device()), torch.cuda.device_count()
    if index >= count:
        raise MissingDeviceError(
            f"device={name!r} does not exist: the last GPU here is 'cuda:{count - 1}'."
        )
    return TorchDevice.gpu(index, memory)
