"""What one row allows in a dual that couples the views, whose coefficients g_v each sum to 0:

    minimise   ½ Σ_v g_v'K_v g_v + Σ_t [φ_t(s_t) − y_t s_t + ε e_t]      e_t ≤ reach_t

Here s_t = Σ_v g_vt has the bounds and the φ_t of `pairs`, and e_t is the farthest that any g_vt
lies outside its box. Only two views may have a reach above 0.

Think of a graph with a node for each view and a node 0 that holds nothing. A move along the edge
u → v at row t takes from g_ut and adds to g_vt. It gains (K_u g_u − K_v g_v)_t, plus an offset
that depends on that row alone.

`limits` has a line for each row: y, reach, and then both ends of each view's box. `coef` is
(n_rows, n_nodes) and holds s in the place of node 0.
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._compiled.pairs import BARRIER, BLOCKED, LOWER, UPPER, smooth_derivatives
from kernelweave._compiled.tools import compiled

LABEL, REACH = range(2)
_ROUNDING = 1e-13


@compiled
def move(
    terms: Array, limits: Array, epsilon: float, coef: Array, t: int, u: int, v: int
) -> tuple[float, float]:
    """The offset of u → v at row t, and how far that move goes before a bound or a kink."""
    # e_t is the largest of some linear pieces, which this move raises, lowers or leaves alone.
    rising, falling, level = -BLOCKED, -BLOCKED, 0.0
    if v:
        rising, falling = coef[t, v] - limits[t, 2 * v + 1], limits[t, 2 * v] - coef[t, v]
    if u:
        rising = max(rising, limits[t, 2 * u] - coef[t, u])
        falling = max(falling, coef[t, u] - limits[t, 2 * u + 1])
    tiny = _ROUNDING * (abs(coef[t, u]) + abs(coef[t, v]))
    if limits[t, REACH] == 0:
        gain, room = 0.0, -rising
    else:
        if not (u and v):
            w = 3 - u - v
            level = max(level, limits[t, 2 * w] - coef[t, w], coef[t, w] - limits[t, 2 * w + 1])
            tiny += _ROUNDING * abs(coef[t, w])
        if rising + tiny >= max(level, falling):
            gain, room = -epsilon, limits[t, REACH] - rising
        elif level + 2 * tiny >= falling:
            gain, room = 0.0, level - rising
        else:
            gain, room = epsilon, min(falling - level, (falling - rising) / 2)
    if not (u and v):
        sign, bound = (1.0, terms[UPPER, t]) if v else (-1.0, terms[LOWER, t])
        gain += sign * (limits[t, LABEL] - smooth_derivatives(terms, t, coef[t, 0])[0])
        at_pole = terms[BARRIER, t] > 0 and bound != 0
        room = min(room, sign * (bound - coef[t, 0]) * (0.999 if at_pole else 1.0))
    return (gain, room) if room > tiny / 4 else (-BLOCKED, 0.0)


@compiled
def offsets(terms: Array, limits: Array, epsilon: float, coef: Array, edges: Array) -> Array:
    """(n_edges, 2, n_rows): the offsets along each edge and back."""
    out = np.empty((len(edges), 2, len(coef)))
    for e in range(len(edges)):
        u, v = edges[e, 0], edges[e, 1]
        for t in range(len(coef)):
            out[e, 0, t] = move(terms, limits, epsilon, coef, t, u, v)[0]
            out[e, 1, t] = move(terms, limits, epsilon, coef, t, v, u)[0]
    return out


@compiled
def shift(coef: Array, t: int, u: int, v: int, step: float) -> None:
    """Make the move, landing exactly on 0 where that is within rounding."""
    tiny = _ROUNDING * (abs(coef[t, u]) + abs(coef[t, v]) + step)
    coef[t, u] -= step
    coef[t, v] += step
    for w in (u, v):
        if abs(coef[t, w]) < tiny:
            coef[t, w] = 0
    total = 0.0
    for w in range(1, coef.shape[1]):
        total += coef[t, w]
    coef[t, 0] = total


@compiled
def _share_before(wall: float, at: float, rate: float, tiny: float) -> float:
    ahead = wall - at if rate > 0 else at - wall
    return max(ahead, 0.0) / abs(rate) if abs(rate) > tiny and ahead >= -tiny else 1.0


@compiled
def shorten(terms: Array, limits: Array, coef: Array, push: Array) -> None:
    """Scale each row of `push`, (n_views, n_rows), to stop at its first bound or end of a box."""
    for t in range(len(coef)):
        rate, tiny, reach = 0.0, 0.0, limits[t, REACH]
        for v in range(len(push)):
            rate += push[v, t]
            tiny += _ROUNDING * (abs(coef[t, v + 1]) + abs(push[v, t]))
        bound = terms[UPPER if rate > 0 else LOWER, t]
        if terms[BARRIER, t] > 0 and bound != 0:
            bound = (bound + coef[t, 0]) / 2
        share = min(_share_before(bound, coef[t, 0], rate, tiny), 1.0)
        for v in range(len(push)):
            low, high = limits[t, 2 * v + 2], limits[t, 2 * v + 3]
            for wall in (low - reach, low, high, high + reach):
                share = min(share, _share_before(wall, coef[t, v + 1], push[v, t], tiny))
        for v in range(len(push)):
            push[v, t] *= share
