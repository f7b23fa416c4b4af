"""PyTorch's devices. Nothing here changes any of its process-wide settings."""

from contextlib import ExitStack
from math import prod

import numpy as np
import torch
from numpy.typing import DTypeLike

from kernelweave._arrays import Array
from kernelweave._runtime.devices.base import Device, MissingDeviceError
from kernelweave._runtime.memory import Budget, MemoryBudgetError

_GPU_SHARE = 0.7  # of its free memory: the rest is for cuBLAS and the allocator's gaps
# Only PyTorch's own allocator has a type for this error. The driver, cuBLAS and the CPU have words.
_FULL = "out of memory", "ALLOC_FAILED", "can't allocate memory", "not enough memory"


class TorchDevice(Device):
    """A GPU, or the CPU as PyTorch sees it."""

    is_host = False
    xp = torch
    _best_tile = 1 << 24  # large enough to hide the cost of launching each operation

    def __init__(self, place: torch.device, memory: Budget) -> None:
        super().__init__(memory)
        self.name = str(place)
        self._place = place
        # A program may let float32 products keep 10 bits or fewer (TF32, bfloat16). That cannot
        # be switched off for one call, but it leaves float64 alone.
        backend = torch.backends.cuda if place.type == "cuda" else torch.backends.mkldnn
        self._widens = backend.matmul.fp32_precision not in ("none", "ieee")

    def use(self, stack: ExitStack) -> None:
        # These modes belong to a thread, and ours have the defaults. Under autocast digits would be
        # lost, in inference mode writes refused, and work on two streams could overtake itself.
        stack.enter_context(torch.autocast(self._place.type, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        if self._place.type == "cuda":
            stack.enter_context(torch.cuda.stream(torch.cuda.default_stream(self._place)))

    def explain(self, error: BaseException) -> None:
        name = "torch:cpu" if self.name == "cpu" else self.name
        remedy = f"Set max_memory below the {self.memory.total / 1e6:,.1f} MB that this call had"
        _refuse_if_full(error, name, remedy)

    def real(self, dtype: DTypeLike) -> np.dtype:
        native = np.dtype(dtype).newbyteorder("=")
        if self._widens and native.kind == "f":
            return np.dtype(np.float64)
        return native

    def put(self, array: Array, dtype: DTypeLike | None = None) -> torch.Tensor:
        if dtype is None:
            dtype = array.dtype
        array = np.asarray(array, self.real(dtype), order="C")
        if min(array.strides, default=0) < 0:  # NumPy calls a reversed single row contiguous
            array = array.copy()
        return torch.tensor(array, device=self._place)  # a copy, so read-only arrays will do

    def get(self, array: torch.Tensor) -> Array:
        return array.cpu().numpy()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, what: str) -> torch.Tensor:
        size = prod(shape) * self.real(dtype).itemsize
        return self.memory.held(size, what, lambda: self.zeros(shape, dtype))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> torch.Tensor:
        return self.put(np.empty(0, dtype)).new_zeros(shape)


def open_gpu(name: str, host: Budget) -> TorchDevice:
    """The GPU called "cuda" or "cuda:N", with a budget of its own."""
    _require_cuda(name)
    try:
        index = _gpu_index(name)
        name = f"cuda:{index}"
        room = int(_GPU_SHARE * _free_bytes(index))
    except MissingDeviceError:
        raise
    except RuntimeError as error:
        # The driver lists a GPU that is full, or that another process has to itself. It fails only
        # here, where this process first needs a context on it.
        _refuse_if_full(error, name, "Choose another GPU")
        cause = str(error).partition("\n")[0]
        raise MissingDeviceError(
            f"device={name!r} is listed but cannot be used ({cause}). Another program may have it "
            "to itself; check with nvidia-smi. Choose another GPU, or use device='cpu'."
        ) from error
    return TorchDevice(torch.device("cuda", index), host.within(room, name))


def _require_cuda(name: str) -> None:
    if torch.cuda.is_available():
        return
    if torch.backends.cuda.is_built():
        cause = "PyTorch finds no GPU; check the driver with nvidia-smi"
    else:
        cause = (
            "this PyTorch was built without CUDA. Install one with it: pip install "
            "--force-reinstall torch (pytorch.org gives the command for each system)"
        )
    raise MissingDeviceError(f"device={name!r} needs a GPU, but {cause}. Or use device='cpu'.")


def _gpu_index(name: str) -> int:
    """The GPU's number. It is settled once, as each thread has its own current GPU."""
    number = name.partition(":")[2]
    index = int(number) if number else torch.cuda.current_device()
    count = torch.cuda.device_count()
    if index >= count:
        raise MissingDeviceError(
            f"device={name!r} does not exist: the last GPU here is 'cuda:{count - 1}'."
        )
    return index


def _free_bytes(index: int) -> int:
    # The driver counts as used what PyTorch has freed but keeps for itself.
    idle = torch.cuda.memory_reserved(index) - torch.cuda.memory_allocated(index)
    free, _ = torch.cuda.mem_get_info(index)
    return free + idle


def _refuse_if_full(error: BaseException, name: str, remedy: str) -> None:
    says_so = isinstance(error, RuntimeError) and any(words in str(error) for words in _FULL)
    if says_so or isinstance(error, torch.OutOfMemoryError):
        raise MemoryBudgetError(
            f"{name} ran out of memory; another program may be using it. {remedy}, or use "
            "device='cpu'."
        ) from None
