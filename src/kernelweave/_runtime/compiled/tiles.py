"""Loops over kernel tiles and stored matrices."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.tools import compiled, compiled_sums, fast_exp

MANHATTAN, CHI_SQUARED, MINIMUM = range(3)


@compiled
def _check_sizes(out: Array, tile: Array, by_row: Array, by_column: Array) -> None:
    """Compiled loops check no bounds, and their arguments may come from a model file."""
    if tile.shape != out.shape or len(by_row) < len(out) or len(by_column) < out.shape[1]:
        raise ValueError("The parts of the model differ in size.")


@compiled
def add_exp(
    out: Array,
    measure: Array,
    slope: float,
    row_offset: Array,
    column_offset: Array,
    row_scale: Array,
    column_scale: Array,
) -> None:
    """out += row_scale column_scale exp(slope measure + row_offset + column_offset)."""
    _check_sizes(out, measure, row_offset, column_offset)
    _check_sizes(out, measure, row_scale, column_scale)
    factor = out.dtype.type(slope)
    for i in range(out.shape[0]):
        offset, scale, source, target = row_offset[i], row_scale[i], measure[i], out[i]
        for j in range(out.shape[1]):
            exponent = factor * source[j] + offset + column_offset[j]
            target[j] += scale * column_scale[j] * fast_exp(exponent)


def exp_times(
    measure: Array, slope: float, row_offset: Array, column_offset: Array, coef: Array
) -> Array:
    """exp(slope measure + row_offset + column_offset) @ coef, without writing the tile."""
    out = np.empty(len(measure), measure.dtype)
    _fill_exp_times(out, measure, slope, row_offset, column_offset, coef)
    return out


@compiled_sums
def _fill_exp_times(
    out: Array, measure: Array, slope: float, row_offset: Array, column_offset: Array, coef: Array
) -> None:
    factor = measure.dtype.type(slope)
    for i in range(len(measure)):
        offset, source, total = row_offset[i], measure[i], measure.dtype.type(0)
        for j in range(len(source)):
            total += coef[j] * fast_exp(factor * source[j] + offset + column_offset[j])
        out[i] = total


@compiled
def add_column_terms(out: Array, left: Array, right_by_column: Array, term: int) -> None:
    """out[i, j] += the sum over columns k of term(left[i, k], right_by_column[k, j])."""
    width, size = right_by_column.shape
    tiny = out.dtype.type(1e-30)
    unrolled = width - width % 4 if term == MANHATTAN else 0
    for i in range(len(left)):
        row, target = left[i], out[i]
        # Four columns a pass: the loads and stores of the target are the bottleneck.
        for k in range(0, unrolled, 4):
            x0, x1, x2, x3 = row[k], row[k + 1], row[k + 2], row[k + 3]
            z0, z1 = right_by_column[k], right_by_column[k + 1]
            z2, z3 = right_by_column[k + 2], right_by_column[k + 3]
            for j in range(size):
                first = abs(x0 - z0[j]) + abs(x1 - z1[j])
                target[j] += first + (abs(x2 - z2[j]) + abs(x3 - z3[j]))
        for k in range(unrolled, width):
            x, z = row[k], right_by_column[k]
            if term == MANHATTAN:
                for j in range(size):
                    target[j] += abs(x - z[j])
            elif term == CHI_SQUARED:
                for j in range(size):
                    target[j] += (x - z[j]) * (x - z[j]) / max(x + z[j], tiny)
            else:
                for j in range(size):
                    target[j] += min(x, z[j])


@compiled
def place_symmetric(matrix: Array, tile: Array, top: int, left: int) -> None:
    """Write a tile into a symmetric matrix, and its mirror image too."""
    height, width = tile.shape
    for i in range(height):
        source, target = tile[i], matrix[top + i, left : left + width]
        for j in range(width):
            target[j] = source[j]
    if top == left:
        return
    for j in range(0, width, 4):  # four columns a pass; past the end, the last one repeats
        j1, j2, j3 = min(j + 1, width - 1), min(j + 2, width - 1), min(j + 3, width - 1)
        t0, t1 = matrix[left + j, top:], matrix[left + j1, top:]
        t2, t3 = matrix[left + j2, top:], matrix[left + j3, top:]
        for i in range(height):
            row = tile[i]
            t0[i], t1[i], t2[i], t3[i] = row[j], row[j1], row[j2], row[j3]


@compiled
def gather(out: Array, matrix: Array, rows: Array, columns: Array) -> None:
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]  # unsigned: no test for a negative index


@compiled
def add_rows(out: Array, matrix: Array, rows: Array, factors: Array, start: int) -> None:
    """out += factors @ matrix[rows, start:], in the precision of out, without copying the rows."""
    unrolled = len(rows) - len(rows) % 4
    for k in range(0, unrolled, 4):
        r0, r1 = matrix[rows[k], start:], matrix[rows[k + 1], start:]
        r2, r3 = matrix[rows[k + 2], start:], matrix[rows[k + 3], start:]
        f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(len(out)):
            out[j] += (f0 * r0[j] + f1 * r1[j]) + (f2 * r2[j] + f3 * r3[j])
    for k in range(unrolled, len(rows)):
        row, factor = matrix[rows[k], start:], factors[k]
        for j in range(len(out)):
            out[j] += factor * row[j]


@compiled_sums
def add_symmetric_product(out: Array, tile: Array, coef: Array, top: int, left: int) -> None:
    """out += coef @ the matrix that holds nothing but this tile and its mirror image."""
    height, width = tile.shape
    band, zero = (height + 3) // 4, tile.dtype.type(0)
    for c in range(len(coef)):
        beside, right = coef[c, top : top + height], coef[c, left : left + width]
        down = np.zeros(width, tile.dtype)
        # Four rows a pass, far apart so that each reads on where its last one ended.
        for i in range(band):
            i1, i2, i3 = i + band, i + 2 * band, i + 3 * band
            r0, r1 = tile[i], tile[min(i1, height - 1)]
            r2, r3 = tile[min(i2, height - 1)], tile[min(i3, height - 1)]
            f0, f1 = beside[i], beside[i1] if i1 < height else zero
            f2, f3 = beside[i2] if i2 < height else zero, beside[i3] if i3 < height else zero
            s0 = s1 = s2 = s3 = zero
            for j in range(width):
                x0, x1, x2, x3, factor = r0[j], r1[j], r2[j], r3[j], right[j]
                s0 += x0 * factor
                s1 += x1 * factor
                s2 += x2 * factor
                s3 += x3 * factor
                down[j] += f0 * x0 + f1 * x1 + f2 * x2 + f3 * x3
            for row, total in ((i, s0), (i1, s1), (i2, s2), (i3, s3)):
                if row < height:
                    out[c, top + row] += total
        if top != left:
            for j in range(width):
                out[c, left + j] += down[j]


@compiled
def add_scaled(out: Array, values: Array, row_scale: Array, column_scale: Array) -> None:
    _check_sizes(out, values, row_scale, column_scale)
    for i in range(out.shape[0]):
        scale, source, target = row_scale[i], values[i], out[i]
        for j in range(out.shape[1]):
            target[j] += scale * column_scale[j] * source[j]


@compiled
def interpolate_columns(table: Array, knots: Array, levels: Array) -> None:
    """Replace each column by its level between that column's knots, which ascend but may tie."""
    last = knots.shape[1] - 1
    for k in range(table.shape[1]):
        xs, ys = knots[k], levels[k]
        for i in range(table.shape[0]):
            x, low, size = table[i, k], 0, last + 1
            while size > 1:
                half = size // 2
                low += half * (xs[low + half] <= x)
                size -= half
            level = ys[low]
            if low < last and x > xs[low]:
                share = (x - xs[low]) / (xs[low + 1] - xs[low])
                level += share * (ys[low + 1] - level)
            table[i, k] = level
