"""Dense algebra whose arithmetic far outweighs the copying of its matrices.

It is all matrix products, so one code serves the host and a device. Products also release the
GIL, which SciPy's LAPACK wrappers do not. They go a band at a time, to skip a triangle's zeros and
to let Ctrl-C through. Arguments and results are host arrays.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import LinAlgError, lapack

from kernelweave._arrays import Array, spans
from kernelweave._runtime.devices import Device, DeviceArray
from kernelweave._runtime.resources import Resources

_BAND = 192
_DEVICE_BAND = 2048
_LEAF = 64  # rows that LAPACK takes whole
_THIN = 32  # a product with a shorter side does too little with each number to repay a copy


def inverse_root(matrix: Array, resources: Resources) -> Array:
    """The lower triangular W with W'W = matrix⁻¹, for a positive definite matrix."""
    return _computed(_Algebra.inverse_root, resources, matrix)


def inverse_from_root(root: Array, resources: Resources) -> Array:
    """W'W, for a lower triangular W."""
    return _computed(_Algebra.inverse_from_root, resources, root)


def symmetric_product(left: Array, right: Array, resources: Resources) -> Array:
    """left @ right, which must be symmetric."""
    return _computed(_Algebra.symmetric_product, resources, left, right)


def product(left: Array, right: Array, resources: Resources) -> Array:
    """left @ right, for two matrices."""
    if min(*left.shape, *right.shape) < _THIN:
        return left @ right
    device = _with_room(8 * (left.size + right.size + len(left) * right.shape[1]), resources)
    dtype = np.result_type(left, right)
    with resources.threaded_blas(len(left)):
        out = device.put(left, dtype) @ device.put(right, dtype)
    return device.get(out).astype(dtype, copy=False)


def _with_room(n_bytes: int, resources: Resources) -> Device:
    """The device, or the host if the device lacks this much room."""
    device = resources.device
    if device.is_host or device.memory.allows(n_bytes):
        return device
    return Device(resources.memory)


def _computed(fill: Callable[..., None], resources: Resources, *matrices: Array) -> Array:
    """Run a method of `_Algebra` on host arrays."""
    first = matrices[0]
    device = _with_room(32 * first.size, resources)
    out = device.zeros((len(first), len(first)), first.dtype)
    with resources.threaded_blas(len(first)):
        fill(_Algebra(device, resources.check), out, *map(device.put, matrices))
    return device.get(out).astype(first.dtype, copy=False)


class _Algebra:
    """The algorithms, on one device's arrays. Each method fills `out`, which starts as zeros."""

    def __init__(self, device: Device, check: Callable[[], None]) -> None:
        self._device = device
        self._check = check

    def _bands(self, size: int, backwards: bool = False) -> Iterator[slice]:
        bands = spans(size, _BAND if self._device.is_host else _DEVICE_BAND)
        if backwards:
            bands.reverse()
        for band in bands:
            self._check()
            yield band

    def inverse_root(self, out: DeviceArray, matrix: DeviceArray) -> None:
        """By halves: the first block, its Schur complement, and then the block between them."""
        if len(matrix) <= _LEAF:
            out[:] = self._device.put(_small_inverse_root(self._device.get(matrix)))
            return
        half = len(matrix) // 2
        first = out[:half, :half]
        second = out[half:, half:]
        below = out[half:, :half]
        self.inverse_root(first, matrix[:half, :half])
        for band in self._bands(half):
            below[:, band] = matrix[half:, : band.stop] @ first[band, : band.stop].T
        rest = matrix[half:, half:] * 1  # a copy, as both NumPy and PyTorch spell it
        for band in self._bands(len(rest)):
            rest[band, : band.stop] -= below[band] @ below[: band.stop].T
        self.inverse_root(second, rest)
        for band in self._bands(half):
            below[:, band] = below[:, band.start :] @ first[band.start :, band]
        for band in self._bands(len(rest), backwards=True):
            below[band] = -second[band, : band.stop] @ below[: band.stop]

    def inverse_from_root(self, out: DeviceArray, root: DeviceArray) -> None:
        for band in self._bands(len(root)):
            below = root[band.start :]
            _mirrored(out, band, below[:, band].T @ below[:, : band.stop])

    def symmetric_product(self, out: DeviceArray, left: DeviceArray, right: DeviceArray) -> None:
        for band in self._bands(len(left)):
            _mirrored(out, band, left[band] @ right[:, : band.stop])


def _mirrored(out: DeviceArray, band: slice, rows: DeviceArray) -> None:
    """Write a band of the lower triangle, and its mirror image."""
    out[band, : band.stop] = rows
    out[: band.start, band] = rows[:, : band.start].T


def _small_inverse_root(matrix: Array) -> Array:
    potrf, trtri = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    factor, failed = potrf(matrix, lower=True)
    if failed:
        raise LinAlgError("The matrix is not positive definite.")
    return trtri(factor, lower=True, overwrite_c=True)[0]
