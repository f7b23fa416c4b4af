"""Weights without labels, from how well the views agree on which rows are neighbours."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._kernels.neighbours import kernel_distances, nearest, neighbour_count
from kernelweave.weights._base import Problem, Weighting, summing_to_one

_NEIGHBOUR_SHARE = 0.1
_STANDARD_ERRORS = 4.0  # by which an alignment must exceed that of independent views
_FEWEST_ROWS = 6
_LEAST_EIGENVALUE = 0.01  # clusters that are better separated than this count alike
_NOISE_DRAWS = 3
_WIDEST_NOISE = 200
_NOISE_MARGIN = 0.1


class Consensus(Weighting):
    """Weights for the views by their agreement with one another, without labels.

    Its name is "consensus". Each view links every row to its nearest rows. A view's weight grows
    with the centred alignment of its graph with the other views' graphs, and is 0 if none is above
    chance. If no two views agree, the weights follow how much more clustered each view is than
    noise of its width. A view's kernels share its weight.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X = np.hstack([load_iris().data, np.random.default_rng(0).normal(size=(150, 5))])
    >>> views = {"sepal": [0, 1], "petal": [2, 3], "noise": slice(4, 9)}
    >>> kw.KernelFusion(views, weights=kw.weights.Consensus()).fit(X).view_weights_["noise"]
    0.0
    """

    _phrase = "learned from the views' agreement on neighbours, without labels"
    uses_model = False

    def learn(self, problem: Problem) -> Array:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        weights : ndarray of shape (n_kernels,)
            The weights, which sum to 1.
        """
        mixes = problem.view_shares * reciprocal(problem.view_shares.sum(axis=0))

        def distances(mix: Array) -> Array:
            return kernel_distances(problem.gram.matrix(mix).astype(np.float64))

        firsts = mixes.argmax(axis=0)  # a kernel of each view
        room = problem.reserve(8 * (len(firsts) + 4) * len(problem.row_weights) ** 2)
        weights = consensus_weights(
            map(distances, mixes.T), problem.present[firsts], problem.widths[firsts]
        )
        del room
        return summing_to_one(mixes @ weights)


def consensus_weights(distances: Iterable[Array], present: Array, widths: Array) -> Array:
    """The views' weights, from each one's (n, n) distances, mask of present rows, and width."""
    if len(present) == 1:
        return np.ones(1)
    graphs = [_graph(one[has][:, has]) for one, has in zip(distances, present, strict=True)]
    centred = [_u_centred(graph, has) for graph, has in zip(graphs, present, strict=True)]
    agreement = np.zeros(len(graphs))
    for a, b in combinations(range(len(graphs)), 2):
        agreement[[a, b]] += _significant_alignment(centred[a], centred[b], present[a] & present[b])
    if agreement.any():
        return summing_to_one(agreement)
    structure = [_own_structure(graph, width) for graph, width in zip(graphs, widths, strict=True)]
    return summing_to_one(np.array(structure))


def _graph(distances: Array) -> Array:
    """The symmetric graph that links each row to its nearest rows."""
    n = len(distances)
    if n < _FEWEST_ROWS:
        return np.zeros((n, n), np.float32)
    count = max(neighbour_count(n), int(_NEIGHBOUR_SHARE * n))
    links = nearest(distances, count).astype(np.float32)
    return links + links.T


def _u_centred(graph: Array, present: Array) -> Array:
    """The graph, centred so that inner products of independent graphs have mean 0.

    This is the U-centring of Székely and Rizzo (2014). Rows that lack the view are zeros.
    """
    out = np.zeros((len(present), len(present)), np.float32)
    n = len(graph)
    if n >= _FEWEST_ROWS:
        sums = graph.sum(axis=1, dtype=np.float64)
        means = (sums - sums.sum() / (2 * (n - 1))) / (n - 2)
        out[np.ix_(present, present)] = graph - means - means[:, None]
        np.fill_diagonal(out, 0)
    return out


def _significant_alignment(first: Array, second: Array, shared: Array) -> float:
    """The cosine between two centred graphs on the rows that they share, or 0 if it is chance."""
    n = int(shared.sum())
    if n < _FEWEST_ROWS:
        return 0.0
    if not shared.all():
        first = first[shared][:, shared]
        second = second[shared][:, shared]
    size = np.linalg.norm(first) * np.linalg.norm(second)
    if size < 1e-3:
        return 0.0
    alignment = float(np.vdot(first, second) / size)
    standard_error = np.sqrt(2 / (n * (n - 3)))
    return alignment if alignment > _STANDARD_ERRORS * standard_error else 0.0


def _own_structure(graph: Array, width: float) -> float:
    """How far the graph's low eigenvalues fall below those of noise, times their largest gap.

    Correlated columns are enough for the first, and the second favours clusters.
    """
    if not graph.any():
        return 0.0
    shape = _NOISE_DRAWS, len(graph), int(min(width, _WIDEST_NOISE))
    draws = np.random.default_rng(0).uniform(-1, 1, shape)
    spectra = [_log_spectrum(_graph(kernel_distances(draw @ draw.T))) for draw in draws]
    noise = np.min(spectra, axis=0)
    own = _log_spectrum(graph)
    return max((noise - own).max() - _NOISE_MARGIN, 0) * np.diff(own).max()


def _log_spectrum(graph: Array) -> Array:
    """The lower half of the normalised Laplacian's eigenvalues, without its 0, as logarithms."""
    roots = np.sqrt(graph.sum(axis=1, dtype=np.float64))
    values = 1 - np.linalg.eigvalsh(graph / roots / roots[:, None])[::-1]
    return np.log(values[1 : len(values) // 2 + 1] + _LEAST_EIGENVALUE)
