"""PyTorch's devices. Nothing here changes any of its process-wide settings."""

from contextlib import ExitStack
from math import prod
from typing import Self

import numpy as np
import torch
from numpy.typing import DTypeLike

from kernelweave._arrays import Array
from kernelweave._runtime.devices import Device, DeviceArray
from kernelweave._runtime.memory import Budget, MemoryBudgetError

_GPU_SHARE = 0.7  # of its free memory: the rest is for cuBLAS and the allocator's gaps
# Only PyTorch's own allocator has a type for this error. The driver, cuBLAS and the CPU have words.
_FULL = "out of memory", "ALLOC_FAILED", "can't allocate memory", "not enough memory"


class TorchDevice(Device):
    is_host = False
    xp = torch
    _best_tile = 1 << 24  # large enough to hide the cost of launching each operation

    def __init__(self, place: torch.device, memory: Budget) -> None:
        super().__init__(memory)
        self._place = place
        # A program may let float32 products keep 10 bits or fewer (TF32, bfloat16). That cannot
        # be switched off for one call, but it leaves float64 alone.
        backend = torch.backends.cuda if place.type == "cuda" else torch.backends.mkldnn
        self._widens = backend.matmul.fp32_precision not in ("none", "ieee")

    @classmethod
    def gpu(cls, index: int, host: Budget) -> Self:
        # The driver counts as used what PyTorch has freed but keeps for itself.
        idle = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
        try:
            room = int(_GPU_SHARE * (torch.cuda.mem_get_info(index)[0] + idle))
        except RuntimeError as error:  # a full GPU has no room even for this process's context
            _refuse_if_full(error, f"cuda:{index}", "Choose another GPU")
            raise
        return cls(torch.device("cuda", index), host.within(room, f"cuda:{index}"))

    def use(self, stack: ExitStack) -> None:
        # These modes belong to a thread, and ours have the defaults. Under autocast digits would be
        # lost, in inference mode writes refused, and work on two streams could overtake itself.
        stack.enter_context(torch.autocast(self._place.type, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        if self._place.type == "cuda":
            stack.enter_context(torch.cuda.stream(torch.cuda.default_stream(self._place)))

    def explain(self, error: BaseException) -> None:
        remedy = f"Set max_memory below the {self.memory.total / 1e6:,.1f} MB that this call had"
        _refuse_if_full(error, str(self._place).replace("cpu", "torch:cpu"), remedy)

    def real(self, dtype: DTypeLike) -> np.dtype:
        dtype = np.dtype(dtype).newbyteorder("=")
        return np.dtype(np.float64) if self._widens and dtype.kind == "f" else dtype

    def put(self, array: Array, dtype: DTypeLike | None = None) -> DeviceArray:
        array = np.asarray(array, self.real(array.dtype if dtype is None else dtype), order="C")
        if min(array.strides, default=0) < 0:  # NumPy calls a reversed single row contiguous
            array = array.copy()
        return torch.tensor(array, device=self._place)  # a copy, so read-only arrays will do

    def get(self, array: DeviceArray) -> Array:
        return array.cpu().numpy()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, what: str) -> DeviceArray:
        size = prod(shape) * self.real(dtype).itemsize
        return self.memory.held(size, what, lambda: self.zeros(shape, dtype))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        return self.put(np.empty(0, dtype)).new_zeros(shape)


def _refuse_if_full(error: BaseException, name: str, remedy: str) -> None:
    says_so = isinstance(error, RuntimeError) and any(words in str(error) for words in _FULL)
    if says_so or isinstance(error, torch.OutOfMemoryError):
        raise MemoryBudgetError(
            f"{name} ran out of memory; another program may be using it. {remedy}, or use "
            "device='cpu'."
        ) from None
