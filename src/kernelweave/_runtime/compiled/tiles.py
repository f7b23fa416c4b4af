"""Loops that move and multiply tiles of kernel matrices."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.tools import compiled, compiled_sums


@compiled
def place_symmetric(matrix: Array, tile: Array, top: int, left: int) -> None:
    """Write a tile into a symmetric matrix, and its mirror image too."""
    height, width = tile.shape
    for i in range(height):
        source = tile[i]
        target = matrix[top + i, left : left + width]
        for j in range(width):
            target[j] = source[j]
    if top == left:
        return
    for j in range(0, width, 4):  # four columns a pass; past the end, the last one repeats
        j1 = min(j + 1, width - 1)
        j2 = min(j + 2, width - 1)
        j3 = min(j + 3, width - 1)
        t0 = matrix[left + j, top:]
        t1 = matrix[left + j1, top:]
        t2 = matrix[left + j2, top:]
        t3 = matrix[left + j3, top:]
        for i in range(height):
            row = tile[i]
            t0[i] = row[j]
            t1[i] = row[j1]
            t2[i] = row[j2]
            t3[i] = row[j3]


@compiled
def gather(out: Array, matrix: Array, rows: Array, columns: Array) -> None:
    """out[:] = matrix[rows][:, columns]."""
    for i in range(len(rows)):
        source = matrix[rows[i]]
        target = out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]  # unsigned: no test for a negative index


@compiled
def add_rows(out: Array, matrix: Array, rows: Array, factors: Array, start: int) -> None:
    """out += factors @ matrix[rows, start:], in the precision of out, without copying the rows."""
    unrolled = len(rows) - len(rows) % 4
    for k in range(0, unrolled, 4):
        r0 = matrix[rows[k], start:]
        r1 = matrix[rows[k + 1], start:]
        r2 = matrix[rows[k + 2], start:]
        r3 = matrix[rows[k + 3], start:]
        f0 = factors[k]
        f1 = factors[k + 1]
        f2 = factors[k + 2]
        f3 = factors[k + 3]
        for j in range(len(out)):
            out[j] += (f0 * r0[j] + f1 * r1[j]) + (f2 * r2[j] + f3 * r3[j])
    for k in range(unrolled, len(rows)):
        row = matrix[rows[k], start:]
        factor = factors[k]
        for j in range(len(out)):
            out[j] += factor * row[j]


@compiled
def fill_outer_sum(out: Array, a: Array, b: Array, c: Array, d: Array) -> None:
    """out[:] = outer(a, b) + outer(c, d), in one pass."""
    for i in range(min(len(out), len(a), len(c))):
        target = out[i]
        first = a[i]
        second = c[i]
        for j in range(min(len(target), len(b), len(d))):
            target[j] = first * b[j] + second * d[j]


@compiled
def add_product(out: Array, weight: float, first: Array, second: Array) -> None:
    """out += weight * first * second, for three tiles of one shape."""
    for i in range(len(out)):
        target = out[i]
        left = first[i]
        right = second[i]
        for j in range(len(target)):
            target[j] += weight * left[j] * right[j]


def multiply_both_sides(matrix: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """matrix @ right and left @ matrix, from one pass over the matrix."""
    height, width = matrix.shape
    by_row = np.zeros(height, matrix.dtype)
    by_column = np.zeros(width, matrix.dtype)
    _fill_both_sides(by_row, by_column, matrix, left, right)
    return by_row, by_column


@compiled_sums
def _fill_both_sides(
    by_row: Array, by_column: Array, matrix: Array, left: Array, right: Array
) -> None:
    height, width = matrix.shape
    band = (height + 3) // 4
    last = height - 1
    zero = matrix.dtype.type(0)
    # Four rows a pass, far apart so that each reads on where its last one ended. Past the end, the
    # last row stands in with a factor of zero.
    for i in range(band):
        i1 = min(i + band, last)
        i2 = min(i + 2 * band, last)
        i3 = min(i + 3 * band, last)
        r0 = matrix[i]
        r1 = matrix[i1]
        r2 = matrix[i2]
        r3 = matrix[i3]
        f0 = left[i]
        f1 = left[i1] if i + band < height else zero
        f2 = left[i2] if i + 2 * band < height else zero
        f3 = left[i3] if i + 3 * band < height else zero
        s0 = s1 = s2 = s3 = zero
        for j in range(width):
            x0 = r0[j]
            x1 = r1[j]
            x2 = r2[j]
            x3 = r3[j]
            factor = right[j]
            s0 += x0 * factor
            s1 += x1 * factor
            s2 += x2 * factor
            s3 += x3 * factor
            by_column[j] += f0 * x0 + f1 * x1 + f2 * x2 + f3 * x3
        by_row[i] = s0
        by_row[i1] = s1
        by_row[i2] = s2
        by_row[i3] = s3


@compiled
def fill_stack_products(
    across: Array, down: Array, stack: Array, chosen: Array, left: Array, right: Array
) -> None:
    """across[k, c] = stack[chosen[k]] @ right[c], and down[k, c] += left[c] @ stack[chosen[k]].

    Each tile comes from memory once, where two matrix products would fetch and repack it twice.
    """
    for k in range(len(chosen)):
        for c in range(len(left)):
            _fill_both_sides(across[k, c], down[k, c], stack[chosen[k]], left[c], right[c])


@compiled
def add_symmetric_product(out: Array, tile: Array, coef: Array, top: int, left: int) -> None:
    """out += coef @ the matrix that holds nothing but this tile and its mirror image."""
    height, width = tile.shape
    for c in range(len(coef)):
        across = np.zeros(height, tile.dtype)
        down = np.zeros(width, tile.dtype)
        _fill_both_sides(across, down, tile, coef[c, top:], coef[c, left:])
        for i in range(height):
            out[c, top + i] += across[i]
        if top != left:
            for j in range(width):
                out[c, left + j] += down[j]
