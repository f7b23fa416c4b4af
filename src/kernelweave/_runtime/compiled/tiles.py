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
    slopes: tuple[float, float],
    row_diag: Array,
    column_diag: Array,
    row_scale: Array,
    column_scale: Array,
) -> None:
    """out += row_scale column_scale exp(slopes[0] measure + slopes[1] (row_diag + column_diag))."""
    _check_sizes(out, measure, row_diag, column_diag)
    _check_sizes(out, measure, row_scale, column_scale)
    factor, of_diag = out.dtype.type(slopes[0]), out.dtype.type(slopes[1])
    for i in range(out.shape[0]):
        offset, scale, source, target = of_diag * row_diag[i], row_scale[i], measure[i], out[i]
        for j in range(out.shape[1]):
            exponent = factor * source[j] + offset + of_diag * column_diag[j]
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
def add_tanimoto(
    out: Array,
    dots: Array,
    row_norm: Array,
    column_norm: Array,
    row_scale: Array,
    column_scale: Array,
) -> None:
    """out += row_scale column_scale dots / (row_norm + column_norm − dots), where 0 / 0 is 0."""
    _check_sizes(out, dots, row_norm, column_norm)
    _check_sizes(out, dots, row_scale, column_scale)
    tiny = np.finfo(out.dtype).tiny
    for i in range(out.shape[0]):
        norm, scale, source, target = row_norm[i], row_scale[i], dots[i], out[i]
        for j in range(out.shape[1]):
            union = max(norm + column_norm[j] - source[j], tiny)
            target[j] += scale * column_scale[j] * (source[j] / union)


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


def multiply_both_sides(matrix: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """matrix @ right and left @ matrix, from one pass over the matrix."""
    by_row, by_column = (np.zeros(size, matrix.dtype) for size in matrix.shape)
    _fill_both_sides(by_row, by_column, matrix, left, right)
    return by_row, by_column


@compiled_sums
def _fill_both_sides(
    by_row: Array, by_column: Array, matrix: Array, left: Array, right: Array
) -> None:
    height, width = matrix.shape
    band, last, zero = (height + 3) // 4, height - 1, matrix.dtype.type(0)
    # Four rows a pass, far apart so that each reads on where its last one ended. Past the end, the
    # last row stands in with a factor of zero.
    for i in range(band):
        i1, i2, i3 = min(i + band, last), min(i + 2 * band, last), min(i + 3 * band, last)
        r0, r1, r2, r3 = matrix[i], matrix[i1], matrix[i2], matrix[i3]
        f0, f1 = left[i], left[i1] if i + band < height else zero
        f2 = left[i2] if i + 2 * band < height else zero
        f3 = left[i3] if i + 3 * band < height else zero
        s0 = s1 = s2 = s3 = zero
        for j in range(width):
            x0, x1, x2, x3, factor = r0[j], r1[j], r2[j], r3[j], right[j]
            s0 += x0 * factor
            s1 += x1 * factor
            s2 += x2 * factor
            s3 += x3 * factor
            by_column[j] += f0 * x0 + f1 * x1 + f2 * x2 + f3 * x3
        by_row[i], by_row[i1], by_row[i2], by_row[i3] = s0, s1, s2, s3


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
        across, down = np.zeros(height, tile.dtype), np.zeros(width, tile.dtype)
        _fill_both_sides(across, down, tile, coef[c, top:], coef[c, left:])
        for i in range(height):
            out[c, top + i] += across[i]
        for j in range(width if top != left else 0):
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
            # Counting vectorises, and beats a bisection, whose branches cannot be predicted.
            x, count = table[i, k], 0
            for j in range(len(xs)):
                count += xs[j] <= x
            low, high = max(count - 1, 0), min(count, last)
            share = (x - xs[low]) / (xs[high] - xs[low]) if high > low else 0.0
            table[i, k] = ys[low] + share * (ys[high] - ys[low])


@compiled
def fill_quantiles(knots: Array, levels: Array, columns: Array, mass: Array, steps: Array) -> None:
    """For each sorted column, the values at which its mass reaches these steps, and their middle
    ranks. `mass` runs from 0 to 1, with a row for each column or one for all.
    """
    size = columns.shape[1]
    for k in range(len(columns)):
        values, before, at, first, end = columns[k], mass[k % len(mass)], 0, 0, 0
        for s in range(len(steps)):
            while at < size - 1 and before[at + 1] < steps[s]:
                at += 1
            if at >= end:  # past the last knot's ties
                first, end = at, at + 1
                while first > 0 and values[first - 1] == values[at]:
                    first -= 1
                while end < size and values[end] == values[at]:
                    end += 1
            knots[k, s], levels[k, s] = values[at], (before[first] + before[end]) / 2
