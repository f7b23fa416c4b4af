"""Loops over a tile, compiled around a kernel's formula or a measure's term.

Each function here takes the plain Python function, and returns its loop. The formula is inlined,
so a tile is read once and no array holds an intermediate value.
"""

from collections.abc import Callable
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from kernelweave._arrays import Array
from kernelweave._runtime import elementwise
from kernelweave._runtime.compiled.tools import compiled, compiled_sums, fast_exp

Scalar = Callable[..., float]
Loop = Callable[..., None]

# numba's stubs leave out these options.
_INLINED: Any = {"forceinline": True, "error_model": "numpy"}


@overload(elementwise.capped_exp, jit_options=_INLINED, strict=False)
def _capped_exp(exponent: types.Float) -> Scalar:
    return lambda exponent: fast_exp(exponent)


@overload(elementwise.quotient, jit_options=_INLINED, strict=False)
def _quotient(numerator: types.Float, denominator: types.Float) -> Scalar:
    tiny = np.finfo(as_dtype(denominator)).tiny
    return lambda numerator, denominator: numerator / max(denominator, tiny)


@overload(elementwise.inverse_root, jit_options=_INLINED, strict=False)
def _inverse_root(value: types.Float) -> Scalar:
    real = as_dtype(value).type
    return lambda value: real(1) / np.sqrt(value) if value > 0 else real(0)


@overload(elementwise.power, jit_options=_INLINED, strict=False)
def _power(base: types.Float, degree: types.Number) -> Scalar:
    return lambda base, degree: base ** int(degree)


@overload(elementwise.minimum, jit_options=_INLINED, strict=False)
def _minimum(first: types.Float, second: types.Float) -> Scalar:
    return lambda first, second: min(first, second)


@cache
def _inlined(function: Scalar) -> str:
    """Let compiled code call the function, and return a name that changes with its code."""
    register_jitable(**_INLINED)(function)
    code = function.__code__
    checksum = crc32(repr((code.co_code, code.co_consts, code.co_names)).encode())
    return f"{function.__qualname__}_{checksum:08x}"


def _named(loop: Loop, function: Scalar) -> Loop:
    """The loop under a name of its own, since numba's cache goes by names."""
    loop.__qualname__ = f"{loop.__name__}_{_inlined(function)}"
    return loop


@cache
def adding(formula: Scalar) -> Loop:
    """The loop for out[i, j] += row_scale[i] column_scale[j] formula(measure[i, j], ...)."""

    def add(
        out: Array,
        measure: Array,
        left_diag: Array,
        right_diag: Array,
        parameters: tuple[float, ...],
        row_scale: Array,
        column_scale: Array,
    ) -> None:
        # Compiled loops check no bounds, and these arguments may come from a model file.
        height, width = out.shape
        has_rows = min(len(left_diag), len(row_scale)) >= height
        has_columns = min(len(right_diag), len(column_scale)) >= width
        if measure.shape != out.shape or not has_rows or not has_columns:
            raise ValueError("The parts of the model differ in size.")
        for i in range(height):
            source = measure[i]
            target = out[i]
            left = left_diag[i]
            scale = row_scale[i]
            for j in range(width):
                value = formula(source[j], left, right_diag[j], *parameters)
                target[j] += scale * column_scale[j] * value

    return compiled(_named(add, formula))


@cache
def multiplying(formula: Scalar) -> Loop:
    """The loop for out[i] = Σ_j coef[j] formula(measure[i, j], ...), which writes no tile."""

    def multiply(
        out: Array,
        measure: Array,
        left_diag: Array,
        right_diag: Array,
        parameters: tuple[float, ...],
        coef: Array,
    ) -> None:
        height, width = measure.shape
        if min(len(out), len(left_diag)) < height or min(len(right_diag), len(coef)) < width:
            raise ValueError("The parts of the model differ in size.")
        for i in range(height):
            source = measure[i]
            left = left_diag[i]
            total = measure.dtype.type(0)
            for j in range(len(source)):
                total += coef[j] * formula(source[j], left, right_diag[j], *parameters)
            out[i] = total

    return compiled_sums(_named(multiply, formula))


@cache
def summing(term: Scalar) -> Loop:
    """The loop for out[i, j] += Σ over columns k of term(left[i, k], right_by_column[k, j])."""

    def add_terms(out: Array, left: Array, right_by_column: Array) -> None:
        width, size = right_by_column.shape
        unrolled = width - width % 4
        for i in range(len(left)):
            row = left[i]
            target = out[i]
            # Four columns a pass: the loads and stores of the target are the bottleneck.
            for k in range(0, unrolled, 4):
                x0 = row[k]
                x1 = row[k + 1]
                x2 = row[k + 2]
                x3 = row[k + 3]
                z0 = right_by_column[k]
                z1 = right_by_column[k + 1]
                z2 = right_by_column[k + 2]
                z3 = right_by_column[k + 3]
                for j in range(size):
                    first = term(x0, z0[j]) + term(x1, z1[j])
                    second = term(x2, z2[j]) + term(x3, z3[j])
                    target[j] += first + second
            for k in range(unrolled, width):
                x = row[k]
                z = right_by_column[k]
                for j in range(size):
                    target[j] += term(x, z[j])

    return compiled(_named(add_terms, term))
