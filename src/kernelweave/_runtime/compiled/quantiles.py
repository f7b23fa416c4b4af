"""Loops that learn and apply the quantiles of columns."""

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.tools import compiled


@compiled
def interpolate_columns(table: Array, knots: Array, levels: Array) -> None:
    """Replace each column by its level between that column's knots, which ascend but may tie."""
    last = knots.shape[1] - 1
    for k in range(table.shape[1]):
        xs = knots[k]
        ys = levels[k]
        for i in range(table.shape[0]):
            x = table[i, k]
            # Counting vectorises, and beats a bisection, whose branches cannot be predicted.
            count = 0
            for j in range(len(xs)):
                count += xs[j] <= x
            low = max(count - 1, 0)
            high = min(count, last)
            share = (x - xs[low]) / (xs[high] - xs[low]) if high > low else 0.0
            table[i, k] = ys[low] + share * (ys[high] - ys[low])


@compiled
def fill_quantiles(knots: Array, levels: Array, columns: Array, mass: Array, steps: Array) -> None:
    """For each sorted column, the values at which its mass reaches these steps, and their levels.

    A level is the middle rank of a value's ties. `mass` runs from 0 to 1, with a row for each
    column or one for all.
    """
    size = columns.shape[1]
    for k in range(len(columns)):
        values = columns[k]
        before = mass[k % len(mass)]
        at = 0
        # The ties of the last knot are values[first:end].
        first = 0
        end = 0
        for s in range(len(steps)):
            while at < size - 1 and before[at + 1] < steps[s]:
                at += 1
            if at >= end:
                first = at
                end = at + 1
                while first > 0 and values[first - 1] == values[at]:
                    first -= 1
                while end < size and values[end] == values[at]:
                    end += 1
            knots[k, s] = values[at]
            levels[k, s] = (before[first] + before[end]) / 2
