"""What one row allows in a dual that couples the views, whose coefficients g_v each sum to 0:

    minimise   ½ Σ_v g_v'K_v g_v + Σ_t [φ_t(s_t) − y_t s_t + ε e_t]      e_t ≤ reach_t

Here s_t = Σ_v g_vt has the bounds and the barrier φ_t of `pairs`, and e_t is the farthest that
any g_vt lies outside its box. Only two views may have a reach above 0.

Think of a graph with a node for each view and a node 0 that holds nothing. A move along the edge
u → v at row t takes from g_ut and adds to g_vt. It gains (K_u g_u − K_v g_v)_t, plus an offset
that depends on that row alone.

`limits` has a line for each row: y, reach, and then both ends of each view's box. `coef` is
(n_rows, n_nodes) and holds s in the place of node 0.
"""

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.pairs import BARRIER, BLOCKED, LOWER, UPPER
from kernelweave._runtime.compiled.tools import compiled

LABEL, REACH = range(2)
_ROUNDING = 1e-13


@compiled
def _one_way(
    rising: float, falling: float, level: float, reach: float, epsilon: float, tiny: float
) -> tuple[float, float]:
    """The gain from the ε term, and the room. e_t is the largest of some linear pieces; these are
    the largest that the move raises, lowers and leaves alone.
    """
    if reach == 0:
        return 0.0, -rising
    if rising + tiny >= max(level, falling):
        return -epsilon, reach - rising
    if level + 2 * tiny >= falling:
        return 0.0, level - rising
    return epsilon, min(falling - level, (falling - rising) / 2)


@compiled
def move(
    terms: Array, limits: Array, epsilon: float, coef: Array, t: int, u: int, v: int
) -> tuple[float, float, float, float]:
    """At row t, for u < v: the offsets of u → v and of v → u, then how far each of them goes
    before a bound or a kink.
    """
    # Reading every array before the first branch spares numba's counting of references.
    w = min(abs(3 - v), coef.shape[1] - 1)  # the other view, where there are two
    total = coef[t, 0]
    lower = terms[LOWER, t]
    upper = terms[UPPER, t]
    barrier = terms[BARRIER, t]
    label = limits[t, LABEL]
    reach = limits[t, REACH]
    at_u = coef[t, u]
    at_v = coef[t, v]
    at_w = coef[t, w]
    # How far each coefficient lies below its box, and above it.
    below_u = limits[t, 2 * u] - at_u
    above_u = at_u - limits[t, 2 * u + 1]
    below_v = limits[t, 2 * v] - at_v
    above_v = at_v - limits[t, 2 * v + 1]
    below_w = limits[t, 2 * w] - at_w
    above_w = at_w - limits[t, 2 * w + 1]

    tiny = _ROUNDING * (abs(at_u) + abs(at_v))
    if u == 0:
        rising = above_v
        falling = below_v
        level = max(below_w, above_w, 0.0)
        tiny += _ROUNDING * abs(at_w)
    else:
        rising = max(above_v, below_u)
        falling = max(below_v, above_u)
        level = 0.0
    along, ahead = _one_way(rising, falling, level, reach, epsilon, tiny)
    back, behind = _one_way(falling, rising, level, reach, epsilon, tiny)
    if u == 0:  # the sum changes too
        slope = label
        room_above = upper - total
        room_below = total - lower
        if barrier != 0:
            slope -= barrier / (lower + upper - total)
            # Its pole is the bound that is not 0, and must not be reached.
            if upper != 0:
                room_above *= 0.999
            if lower != 0:
                room_below *= 0.999
        along += slope
        back -= slope
        ahead = min(ahead, room_above)
        behind = min(behind, room_below)
    if ahead <= tiny / 4:
        along = -BLOCKED
    if behind <= tiny / 4:
        back = -BLOCKED
    return along, back, ahead, behind


@compiled
def fill_offsets(
    out: Array, terms: Array, limits: Array, epsilon: float, coef: Array, edges: Array
) -> None:
    """Fill `out`, (n_edges, 2, n_rows), with the offsets along each edge and back."""
    for e in range(len(edges)):
        u = edges[e, 0]
        v = edges[e, 1]
        for t in range(len(coef)):
            out[e, 0, t], out[e, 1, t], _, _ = move(terms, limits, epsilon, coef, t, u, v)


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
    """The share of a push by `rate` that takes a value from `at` to a wall; 1 if it never will."""
    ahead = wall - at if rate > 0 else at - wall
    if abs(rate) > tiny and ahead >= -tiny:
        return max(ahead, 0.0) / abs(rate)
    return 1.0


@compiled
def shorten(terms: Array, limits: Array, coef: Array, push: Array) -> None:
    """Scale each row of `push`, (n_views, n_rows), to stop at its first bound or end of a box."""
    for t in range(len(coef)):
        reach = limits[t, REACH]
        rate = 0.0
        tiny = 0.0
        for v in range(len(push)):
            rate += push[v, t]
            tiny += _ROUNDING * (abs(coef[t, v + 1]) + abs(push[v, t]))
        bound = terms[UPPER if rate > 0 else LOWER, t]
        share = min(_share_before(bound, coef[t, 0], rate, tiny), 1.0)
        if terms[BARRIER, t] > 0 and bound != 0 and rate != 0:  # halfway to a pole, at most
            share = min(max(abs(bound - coef[t, 0]) / 2 - tiny, 0.0) / abs(rate), 1.0)
        for v in range(len(push)):
            low = limits[t, 2 * v + 2]
            high = limits[t, 2 * v + 3]
            for wall in (low - reach, low, high, high + reach):
                share = min(share, _share_before(wall, coef[t, v + 1], push[v, t], tiny))
        for v in range(len(push)):
            push[v, t] *= share
