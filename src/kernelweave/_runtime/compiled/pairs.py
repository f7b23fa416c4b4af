"""Pair steps on the dual that every loss shares:

    minimise   ½ a'Ka − target'a + Σ φ_t(a_t)      lower ≤ a ≤ upper,  Σ a fixed
    φ_t(a) = ε|a| + ½ ridge_t a² − barrier_t log(1 − a / pole_t)

A row with a barrier has 0 as one bound and its pole as the other. `terms` is the (4, n) array of
lower, upper, ridge and barrier, and `residual` is target − Ka.

Raising a_t gains residual_t − φ'_t; lowering it loses the same. At the optimum no row that can
rise gains more than a row that can fall loses, and the intercept lies between the two.
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.tools import compiled, index_mask, pack, ranked, unpack

LOWER, UPPER, RIDGE, BARRIER = range(4)
DEPTH = 1e-4  # the most by which one call of `pair_steps` shrinks the violation
BLOCKED = 1e30  # added to a slope, it rules a move out with no branch to stop a loop vectorising


@compiled
def smooth_derivatives(terms: Array, t: int, a: float) -> tuple[float, float]:
    """The slope and curvature of φ_t at a, without the ε term."""
    slope = terms[RIDGE, t] * a
    curvature = terms[RIDGE, t]
    if terms[BARRIER, t] > 0:
        inverse = 1 / (terms[LOWER, t] + terms[UPPER, t] - a)
        slope += terms[BARRIER, t] * inverse
        curvature += terms[BARRIER, t] * inverse * inverse
    return slope, curvature


@compiled
def _offsets(terms: Array, epsilon: float, t: int, a: float) -> tuple[float, float, float]:
    """What to add to row t's residual for a rise and for a fall, and φ's curvature."""
    slope, curvature = smooth_derivatives(terms, t, a)
    # At 0 a rise meets the right side of ε|a|, and a fall its left side.
    kink_above = epsilon if a >= 0 else -epsilon
    kink_below = epsilon if a > 0 else -epsilon
    rise = -slope - kink_above if a < terms[UPPER, t] else -BLOCKED
    fall = -slope - kink_below if a > terms[LOWER, t] else BLOCKED
    return rise, fall, curvature


def slopes(terms: Array, epsilon: float, a: Array, residual: Array) -> tuple[Array, Array]:
    """Each row's gain from a rise and loss from a fall; ∓BLOCKED where it is at that bound."""
    rises = np.empty(len(a))
    falls = np.empty(len(a))
    _fill_slopes(rises, falls, terms, epsilon, a, residual)
    return rises, falls


@compiled
def _fill_slopes(
    rises: Array, falls: Array, terms: Array, epsilon: float, a: Array, residual: Array
) -> None:
    for t in range(len(a)):
        rise, fall, _ = _offsets(terms, epsilon, t, a[t])
        rises[t] = residual[t] + rise
        falls[t] = residual[t] + fall


@compiled
def _stop(terms: Array, epsilon: float, t: int, a: float, side: int) -> float:
    """Where a_t must halt on its way to one side: the bound, the kink at 0, or short of a pole."""
    bound = terms[side, t]
    if terms[BARRIER, t] > 0 and bound != 0:
        return a + 0.999 * (bound - a)
    if epsilon > 0 and a * bound < 0:
        return 0.0
    return bound


@compiled
def step_length(
    terms: Array, i: int, j: int, a: Array, gain: float, distance: float, room: float
) -> float:
    """The best d in [0, room] for a_i += d, a_j -= d, by Newton's method within a bracket."""
    slope_i, curvature_i = smooth_derivatives(terms, i, a[i])
    slope_j, curvature_j = smooth_derivatives(terms, j, a[j])
    step = min(gain / max(distance + curvature_i + curvature_j, 1e-300), room)
    if terms[BARRIER, i] == 0 and terms[BARRIER, j] == 0:
        return step
    low = 0.0
    high = room
    for _ in range(50):
        new_i, curvature_i = smooth_derivatives(terms, i, a[i] + step)
        new_j, curvature_j = smooth_derivatives(terms, j, a[j] - step)
        left = gain - distance * step - (new_i - slope_i) + (new_j - slope_j)
        if abs(left) < 0.02 * gain or (left > 0 and step == room):
            break
        if left > 0:
            low = step
        else:
            high = step
        step = min(step + left / (distance + curvature_i + curvature_j), room)
        too_long = (step >= high and high < room) or (step == room and left < 0)
        if step <= low or too_long:
            step = 0.5 * (low + high)
    return step


@compiled
def pair_steps(
    kernel: Array, terms: Array, epsilon: float, a: Array, residual: Array, tol: float, limit: int
) -> int:
    """Improve a in place until no pair violates by tol, or for `limit` steps; return the count.

    The loop keeps float32 slopes, measured from where it began, so one call shrinks the violation
    by DEPTH at most. The caller holds the float64 residual, and calls again to go further.
    """
    # The two inner loops find a row as a maximum of packed integers, in float32 and with no branch,
    # because that is what vectorises.
    real = np.float32
    zero = real(0)
    two = real(2)
    tiny = real(1e-30)
    n = len(a)
    mask = index_mask(n)

    exact_rises = np.empty(n)
    exact_falls = np.empty(n)
    _fill_slopes(exact_rises, exact_falls, terms, epsilon, a, residual)
    i = 0
    best = -np.inf
    least = np.inf
    for t in range(n):
        least = min(least, exact_falls[t])
        if exact_rises[t] > best:
            i = t
            best = exact_rises[t]
    tol = max(tol, DEPTH * (best - least))
    slight = real(tol / 8)  # a gain that is only rounding must not win by a curve of zero

    work = np.zeros((4, n), real)
    gains = work[0]  # how far each residual has moved in this call
    rises = work[1]
    falls = work[2]
    curves = work[3]
    for t in range(n):
        rises[t] = exact_rises[t] - best
        falls[t] = exact_falls[t] - best
        curves[t] = kernel[t, t] + smooth_derivatives(terms, t, a[t])[1]

    for count in range(limit):
        # The partner j with the largest gain² / curve. A float's bits are nearly its logarithm,
        # which spares a division.
        row_i = kernel[i]
        top = gains[i] + rises[i] - slight
        curve_i = curves[i]
        choice = np.int32(-(2**31))
        widest = np.int32(0)
        for t in range(n):
            bits = pack(max(top - gains[t] - falls[t], zero), 0, 0)
            curve = pack(max(curve_i + curves[t] - two * real(row_i[t]), tiny), 0, 0)
            choice = max(choice, ranked(bits, curve, t, mask))
            widest = max(widest, bits)
        j = int(choice & mask)
        violation = unpack(widest) + slight
        gain = top - gains[j] - falls[j] + slight
        if violation < tol or gain <= 0 or i == j:
            return count

        row_j = kernel[j]
        distance = max(float(row_i[i]) + float(row_j[j]) - 2.0 * row_i[j], 0.0)
        stop_i = _stop(terms, epsilon, i, a[i], UPPER)
        stop_j = _stop(terms, epsilon, j, a[j], LOWER)
        room_i = stop_i - a[i]
        room_j = a[j] - stop_j
        room = min(room_i, room_j)
        step = step_length(terms, i, j, a, float(gain), distance, room)
        if step > 1e15 and room > 1e300:  # unbounded: the kernel is indefinite
            return count
        # Land exactly on a bound that is within rounding of the step.
        a[i] = stop_i if step >= room_i * (1 - 1e-12) else a[i] + step
        a[j] = stop_j if step >= room_j * (1 - 1e-12) else a[j] - step
        for t in (i, j):
            rise, fall, curvature = _offsets(terms, epsilon, t, a[t])
            rises[t] = residual[t] + rise - best
            falls[t] = residual[t] + fall - best
            curves[t] = kernel[t, t] + curvature

        # Update the residual and find the next i in one pass.
        length = real(step)
        floor = top - two * violation
        choice = pack(zero, 0, 0)
        for t in range(n):
            gains[t] -= length * real(row_i[t] - row_j[t])
            choice = max(choice, pack(max(gains[t] + rises[t] - floor, zero), t, mask))
        i = int(choice & mask)
    return limit
