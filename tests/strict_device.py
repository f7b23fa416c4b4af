"""PyTorch on the CPU, made to refuse what CUDA refuses.

A CPU tensor mixes freely with NumPy arrays, so it would hide a forgotten `put` or `get`.
"""

import numpy as np
from torch import Tensor

from kernelweave._devices.pytorch import TorchDevice


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


class Remote(Tensor):
    """A tensor that NumPy cannot read, and that takes no operand from the host."""

    products = 0  # how many matrix products were made on such tensors

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, operands = function.__name__, list(args)
        if name in ("__array__", "numpy", "__dlpack__"):
            raise TypeError("A device array was read on the host without get.")
        if name == "cpu":
            return args[0].as_subclass(Tensor).clone()
        if name in ("__getitem__", "__setitem__"):
            del operands[1]  # CUDA takes an index from the host
        for operand in leaves([operands, list((kwargs or {}).values())]):
            if isinstance(operand, np.ndarray | Tensor) and not isinstance(operand, cls):
                raise TypeError(f"{name} mixed a host array with a device array.")
        cls.products += "matmul" in name
        return super().__torch_function__(function, types, args, kwargs)


def make_strict(monkeypatch):
    put = TorchDevice.put
    monkeypatch.setattr(TorchDevice, "put", lambda *a, **k: put(*a, **k).as_subclass(Remote))
