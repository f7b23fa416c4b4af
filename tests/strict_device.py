"""PyTorch on the CPU, made to refuse what CUDA refuses.

A CPU tensor mixes freely with NumPy arrays, so it would hide a forgotten `put` or `get`.
"""

import threading
import weakref

import numpy as np
from torch import Tensor

from kernelweave._runtime.devices.pytorch import TorchDevice


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


class Remote(Tensor):
    """A tensor that NumPy cannot read, and that takes no operand from the host."""

    products = 0  # how many matrix products were made on such tensors
    meter = None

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
        result = super().__torch_function__(function, types, args, kwargs)
        if cls.meter is not None and isinstance(result, cls):
            cls.meter.note(result)
        return result


class Meter:
    """The most bytes that such tensors held at once."""

    def __init__(self):
        self.peak, self._alive, self._lock = 0, weakref.WeakKeyDictionary(), threading.Lock()

    def note(self, tensor):
        storage = tensor.untyped_storage()
        with self._lock:
            if storage not in self._alive:
                self._alive[storage] = storage.nbytes()
                self.peak = max(self.peak, sum(self._alive.values()))


def make_strict(monkeypatch):
    put = TorchDevice.put
    monkeypatch.setattr(TorchDevice, "put", lambda *a, **k: put(*a, **k).as_subclass(Remote))


def make_small(monkeypatch, room):
    """Give the device this many bytes of its own, and return a meter of their use."""
    make_strict(monkeypatch)
    start = TorchDevice.__init__
    monkeypatch.setattr(
        TorchDevice, "__init__", lambda self, at, host: start(self, at, host.within(room, "it"))
    )
    monkeypatch.setattr(Remote, "meter", Meter())
    return Remote.meter
