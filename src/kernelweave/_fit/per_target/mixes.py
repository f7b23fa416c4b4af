"""Kernel weights for very many targets, each of which takes the best of a few mixes.

A mix costs one factorisation however many targets try it. The mixes are made from the *units*,
which are the kernels that the user named and the views whose kernels are automatic.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from kernelweave._arrays import Array

_TELLING_TARGETS = 48  # the weighting sees about this many
_MOST_PAIRS = 12
_LEAST_VOTES = 0.01  # of the targets
_EM_STEPS = 20
_FIRST_SHARE = 2 / 3  # of a pair's weight
_LEAST_GAIN = 3.0  # in nats, for a second unit to be worth trying


def choose_mixes(
    units: Array, costs_of: Callable[[Array], Array], learn: Callable[[Array], Array]
) -> Array:
    """Each target's kernel weights, as (n_targets, n_kernels). `units` has each one's even mix.

    `costs_of` gives every target's cost under a mix, and `learn` the mix that the weighting finds
    for some columns.
    """
    tried: dict[bytes, tuple[Array, Array]] = {}

    def attempt(mix: Array) -> Array:
        key = (mix / mix.sum()).round(9).tobytes()
        if key not in tried:
            tried[key] = (mix, costs_of(mix))
        return tried[key][1]

    shared = learn(_telling_targets(np.array([attempt(unit) for unit in units])))
    attempt(shared)

    # A unit is then its part of the learned mix, or the heaviest kernel of that, or as it was.
    best_forms = []
    for unit in units * shared.sum():
        part = np.where(unit > 0, shared, 0)
        forms = [unit]
        if part.any():
            heaviest = np.arange(len(part)) == part.argmax()
            forms += [part * (shared.sum() / part.sum()), heaviest * shared.sum()]
        best_forms.append(min(forms, key=lambda form: attempt(form).sum()))

    by_unit = np.array([attempt(form) for form in best_forms])
    for first, second in _popular_pairs(by_unit, attempt(shared), costs_of(0 * shared)):
        attempt(_FIRST_SHARE * best_forms[first] + (1 - _FIRST_SHARE) * best_forms[second])
    mixes, costs = zip(*tried.values(), strict=True)
    return np.array(mixes)[_most_probable(np.array(costs))]


def _most_probable(costs: Array) -> Array:
    """Each target's mix, given how common each is. A mix that few need then wins few by luck."""
    likelihoods = softmax(-np.minimum(costs, np.finfo(float).max), axis=0)
    counts = np.ones((len(costs), 1))
    for _ in range(_EM_STEPS):
        posterior = counts * likelihoods
        posterior /= posterior.sum(axis=0)
        counts = 1 + posterior.sum(axis=1, keepdims=True)
    return posterior.argmax(axis=0)


def _telling_targets(costs: Array) -> Array:
    """For each unit, the targets that prefer it most clearly. `costs` has a row for each unit."""
    clarity = costs.mean(axis=0) - costs.min(axis=0)
    clearest_first = np.argsort(-clarity, kind="stable")
    preferred = costs.argmin(axis=0)[clearest_first]
    quota = max(_TELLING_TARGETS // len(costs), 1)
    return np.sort(np.concatenate([clearest_first[preferred == k][:quota] for k in set(preferred)]))


def _popular_pairs(costs: Array, shared: Array, constant: Array) -> list[tuple[int, int]]:
    """The pairs of units that most targets rank first and second, if the second seems to help.

    It does if it costs less than a `constant`, or if the `shared` mix costs less than the first.
    """
    if len(costs) < 2:
        return []
    first, second = np.argsort(costs, axis=0, kind="stable")[:2]
    ordered = np.sort(costs, axis=0)
    helps = (ordered[1] < constant - _LEAST_GAIN) | (shared < ordered[0] - _LEAST_GAIN)
    votes = Counter(zip(first[helps].tolist(), second[helps].tolist(), strict=True))
    least = _LEAST_VOTES * len(helps)
    return [pair for pair, count in votes.most_common(_MOST_PAIRS) if count >= least]
