"""Steps on the coupled dual of `moves`.

Moves keep each view's sum when they form a cycle. A pair goes along an edge at one row and back at
another. A triangle visits node 0 and both views at three rows, and is needed only where rows have
a reach. At the optimum no cycle gains, and the intercepts are the nodes' potentials.

The loops over all rows take maxima of packed integers and have no branch, so that they vectorise.
"""

import numpy as np
from numba import carray

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.moves import REACH, fill_offsets, move, shift
from kernelweave._runtime.compiled.pairs import BARRIER, BLOCKED, smooth_derivatives, step_length
from kernelweave._runtime.compiled.tools import compiled, index_mask, pack, pointer_like, unpack

# Finding the worst edge costs a pass for each edge, so several steps follow on the same one.
_BURST = 32
_STILL_WORST = 0.75
# Going past a step's own minimum, by less than 2, still descends, and cuts across zigzags.
_OVERSHOOT = 1.4


@compiled
def _best_gains(scores: Array, offsets: Array, edges: Array, best: Array) -> None:
    """Fill `best` with the largest gain along each edge and back."""
    # A maximum of floats does not vectorise, and their bits order only those of one sign.
    zero = scores.dtype.type(0)
    blocked = scores.dtype.type(BLOCKED)
    for e in range(len(edges)):
        u = edges[e, 0]
        v = edges[e, 1]
        gain_along = pack(zero, 0, 0)
        gain_back = pack(zero, 0, 0)
        loss_along = pack(blocked, 0, 0)
        loss_back = pack(blocked, 0, 0)
        for t in range(scores.shape[1]):
            difference = scores[u, t] - scores[v, t]
            along = offsets[e, 0, t] + difference
            back = offsets[e, 1, t] - difference
            gain_along = max(gain_along, pack(max(along, zero), 0, 0))
            loss_along = min(loss_along, pack(max(-along, zero), 0, 0))
            gain_back = max(gain_back, pack(max(back, zero), 0, 0))
            loss_back = min(loss_back, pack(max(-back, zero), 0, 0))
        best[e, 0] = unpack(gain_along) - unpack(loss_along)
        best[e, 1] = unpack(gain_back) - unpack(loss_back)


@compiled
def _best_row(source: Array, sink: Array, offset: Array, floor: float, mask: int) -> int:
    """The row at which a move from source to sink gains most, which is more than `floor`."""
    zero = source.dtype.type(0)
    lowest = source.dtype.type(floor)
    choice = pack(zero, 0, 0)
    for t in range(len(offset)):
        choice = max(choice, pack(max(source[t] - sink[t] + offset[t] - lowest, zero), t, mask))
    return choice & mask


@compiled
def cycle_steps(
    addresses: Array,
    terms: Array,
    limits: Array,
    epsilon: float,
    edges: Array,
    coef: Array,
    scores: Array,
    tol: float,
    limit: int,
) -> int:
    """Improve coef in place until no cycle violates by tol, or for `limit` steps; return the count.

    `scores` is (n_nodes, n_rows): zeros, then each K_v g_v, in the kernels' precision. The kernels
    come as the addresses of contiguous arrays that the caller keeps alive. A tuple of them would be
    compiled anew for each number of views, and a stack would double their memory.
    """
    real = scores.dtype.type
    n_nodes, n = scores.shape
    zero = real(0)
    two = real(2)
    tiny = real(1e-12)
    slight = real(tol / 8)  # a gain that is only rounding must not win by a curve of zero
    mask = index_mask(n)
    has_triangles = limits[:, REACH].max() > 0
    offsets = np.empty((len(edges), 2, len(coef)), scores.dtype)
    fill_offsets(offsets, terms, limits, epsilon, coef, edges)
    best = np.empty((len(edges), 2))
    gains = np.empty_like(scores[0])
    curves = np.empty_like(scores[0])
    diagonals = np.empty_like(scores)  # the barrier's curvature, then each kernel's diagonal

    def kernel_row(node: int, t: int) -> Array:
        address = addresses[node - 1] + t * n * scores.itemsize
        return carray(pointer_like(scores, address), n)

    def distance(node: int, i: int, j: int) -> float:
        """The squared distance between two rows in one view's kernel."""
        squares = float(diagonals[node, i]) + float(diagonals[node, j])
        return max(squares - 2.0 * kernel_row(node, i)[j], 0.0)

    def room(t: int, u: int, v: int) -> float:
        """How far row t can move along u → v."""
        _, _, ahead, behind = move(terms, limits, epsilon, coef, t, min(u, v), max(u, v))
        return ahead if u < v else behind

    def apply(t: int, u: int, v: int, step: float) -> None:
        """Move row t along u → v, and renew its offsets on the edges that this affects."""
        shift(coef, t, u, v, step)
        diagonals[0, t] = smooth_derivatives(terms, t, coef[t, 0])[1]
        for e in range(len(edges)):
            p = edges[e, 0]
            q = edges[e, 1]
            if p == 0 or p in (u, v) or q in (u, v):
                along, back, _, _ = move(terms, limits, epsilon, coef, t, p, q)
                offsets[e, 0, t] = along
                offsets[e, 1, t] = back

    def triangle(side: int, gain: float) -> bool:
        """Take one step along 0 → u → v → 0, if there is one, where u is 1 + side."""
        u = 1 + side
        v = 2 - side
        i = _best_row(scores[0], scores[u], offsets[u - 1, 0], best[u - 1, 0] - gain, mask)
        j = _best_row(scores[u], scores[v], offsets[2, side], best[2, side] - gain, mask)
        k = _best_row(scores[v], scores[0], offsets[v - 1, 1], best[v - 1, 1] - gain, mask)
        if j in (i, k) or i == k:  # a row twice: that is a pair
            return False
        step = gain / max(distance(u, i, j) + distance(v, j, k), 1e-300)
        step = min(step, room(i, 0, u), room(j, u, v), room(k, v, 0))
        for row, source, sink in ((i, 0, u), (j, u, v), (k, v, 0)):
            apply(row, source, sink, step)
        for node, first, second in ((u, i, j), (v, j, k)):
            out = scores[node]
            rising = kernel_row(node, first)
            falling = kernel_row(node, second)
            for t in range(n):
                out[t] += real(step) * (rising[t] - falling[t])
        return True

    def pairs(e: int, worst: float, most: int) -> int:
        """Steps on one edge, for as long as it is about the worst."""
        u = edges[e, 0]
        v = edges[e, 1]
        source = scores[u]
        sink = scores[v]
        along = offsets[e, 0]
        back = offsets[e, 1]
        i = _best_row(source, sink, along, best[e, 0] - worst, mask)
        for t in range(n):
            gains[t] = source[t] - sink[t]
            curves[t] = diagonals[u, t] + diagonals[v, t]
        done = 0
        while done < most:
            # The partner j that promises most, to second order. Node 0 has no kernel.
            v_i = kernel_row(v, i)
            top = gains[i] + along[i]
            curve_i = curves[i]
            if u == 0:  # v's row counts twice at half the factor, so that one loop serves both
                u_i = v_i
                factor = real(1)
            else:
                u_i = kernel_row(u, i)
                factor = two
            choice = pack(zero, 0, 0)
            widest = pack(zero, 0, 0)
            for t in range(n):
                gain = max(top - (gains[t] - back[t]) - slight, zero)
                curve = max(curve_i + curves[t] - factor * (u_i[t] + v_i[t]), tiny)
                choice = max(choice, pack(gain * gain / curve, t, mask))
                widest = max(widest, pack(gain, 0, 0))
            j = choice & mask
            violation = unpack(widest) + slight
            slope = float(top - (gains[j] - back[j]))
            is_spent = done > 0 and violation < max(tol, worst * _STILL_WORST)
            if slope <= 0 or i == j or is_spent:
                break

            apart = distance(v, i, j)
            if u == 0:
                curvature = float(diagonals[0, i] + diagonals[0, j])
            else:
                apart += distance(u, i, j)
                curvature = 0.0
            farthest = min(room(i, u, v), room(j, v, u))
            step = min(_OVERSHOOT * slope / max(apart + curvature, 1e-300), farthest)
            # Over more than a tenth of the way to its pole, a barrier is no longer a parabola.
            if 100 * step * step * curvature > min(terms[BARRIER, i], terms[BARRIER, j]):
                step = step_length(terms, i, j, coef[:, 0], slope, apart, farthest)
            for row, giver, taker in ((i, u, v), (j, v, u)):
                apply(row, giver, taker, step)
                curves[row] = diagonals[u, row] + diagonals[v, row]

            # Update the gains and find the next i in one pass.
            length = real(step)
            floor = top - two * violation
            v_j = kernel_row(v, j)
            if u != 0:
                u_j = kernel_row(u, j)
                for t in range(n):
                    change = length * (u_i[t] - u_j[t])
                    source[t] -= change
                    gains[t] -= change
            choice = pack(zero, 0, 0)
            for t in range(n):
                gains[t] -= length * (v_i[t] - v_j[t])
                choice = max(choice, pack(max(gains[t] + along[t] - floor, zero), t, mask))
            i = choice & mask
            done += 1
        for t in range(n):
            sink[t] = source[t] - gains[t]
        return done

    for t in range(n):
        diagonals[0, t] = smooth_derivatives(terms, t, coef[t, 0])[1]
        for node in range(1, n_nodes):
            diagonals[node, t] = kernel_row(node, t)[t]

    count = 0
    while count < limit:
        worst = -np.inf
        edge = 0
        _best_gains(scores, offsets, edges, best)
        for e in range(len(edges)):
            if best[e, 0] + best[e, 1] > worst:
                worst = best[e, 0] + best[e, 1]
                edge = e
        if has_triangles:
            onward = best[0, 0] + best[2, 0] + best[1, 1]
            backward = best[0, 1] + best[2, 1] + best[1, 0]
            around = max(onward, backward)
            if around * 2 / 3 > max(worst, tol):
                side = 1 if backward > onward else 0
                stepped = triangle(side, around)
                if stepped:
                    count += 1
                    continue
        if worst < tol:
            break
        steps = pairs(edge, worst, min(_BURST, limit - count))
        if steps == 0:
            break
        count += steps
    return count
