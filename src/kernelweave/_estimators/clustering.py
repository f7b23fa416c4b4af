"""Clusters from several views, without labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import pandas as pd
from sklearn.base import ClusterMixin
from sklearn.utils.metadata_routing import UNUSED

from kernelweave._arrays import Array
from kernelweave._checks import check_number, counted, is_auto, listing, warn
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.docstrings import MIXTURE, PREDICTING, SETTINGS, documented
from kernelweave._estimators.parameters import as_list
from kernelweave._fit.clustering.method import ClusteringMethod
from kernelweave._outcomes.clusters import Clusters
from kernelweave._transforms.reference import with_reference_apart


@documented(SETTINGS, MIXTURE)
@dataclass(eq=False, repr=False, kw_only=True)
class MKLClustering(ClusterMixin, Estimator):
    """Spectral clustering on a product of the views' Gaussian kernels, with learned weights.

    Views that agree with no other are turned down. The number of clusters is chosen against
    reference data that has none, and is 1, with a warning, if the data shows no clusters.

    Parameters
    ----------
    n_clusters : "auto", int or list of int, default="auto"
        The number of clusters. "auto" chooses among 1 to 15, and a list among its numbers and 1. A
        number is used as it is, which is much quicker and leaves `stability_` empty.
    scale : {"auto", "standard"}, dict or None, default="auto"
        How a view's columns are scaled, or a dict of this by view. "auto" takes tf-idf of counts.
        It standardises measurements, after drawing in any long tails, and a wide view of them also
        counts in its own units. "standard" standardises every column, and None leaves the values
        as they are.
    rank : "auto", int or None, default="auto"
        The number of landmarks, which are clustered, and among which the other rows are placed.
        "auto" is at most 3,000, and None is every distinct row.
    max_memory : "auto", int or str, default="auto"
        The budget for the fit's matrices, in bytes or as a string such as "2GB". "auto" is half of
        what is available. It can lower an automatic rank.
    device : str, default="cpu"
        It is checked as in the other estimators, but clustering runs on the CPU.
    random_state : int, RandomState or None, default=0
        The seed of the landmarks, the subsamples, the reference data and k-means.
    weights : {"auto", "uniform"}, array-like or dict, default="auto"
        The views' weights. "auto" learns them as `kernelweave.weights.Consensus` does, and
        leaves out columns of categories that nothing else in the data bears out.
    reference : str, list of str or None, default=None
        The views that are already known, such as the site. Their effects on the mean and spread of
        every other column are taken out before clustering, so new rows need these views too.
        Without `views`, it may name columns of a frame.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Each training row's cluster, numbered from 0.
    n_clusters_ : int
        The number of clusters.
    embedding_ : ndarray of shape (n_rows, n_coordinates)
        The training rows on the principal axes of the distance that was clustered, so that the
        first two columns make a picture. A view of a few categories is left out of it.
    outliers_ : ndarray of shape (n_outliers,)
        The positions of lone rows that lie far from the rest. They had no part in finding the
        clusters, and were placed as new rows are.
    view_weights_ : dict
        Each view's share of the distance between rows. The shares sum to 1.
    view_agreement_ : dict
        For each view, how often a row's nearest neighbours in that view alone are in its cluster: 0
        as often as by chance, and 1 always. It is 0 if there is one cluster.
    stability_ : DataFrame
        A row for each `n_clusters` that was tried. "stability" is the adjusted Rand index between
        the clusters of two subsamples, and "leakage" the largest share of a cluster's links that
        leave it. "reference_stability" and "reference_leakage" are those of the reference data.
        "evidence" is the log of the factor by which the data beats it, or 0 if luck could explain
        that. The largest number with at least 90% of the most evidence is chosen.
    weights_ : ndarray of shape (n_kernels,)
        The weight of each Gaussian kernel. A view has one or two.
    rank_ : int or None
        The number of landmarks, or None if every distinct row is one.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> from sklearn.datasets import make_blobs
    >>> X = make_blobs(90, 6, centers=3, random_state=0)[0]
    >>> X = np.hstack([X, np.random.default_rng(0).normal(size=(90, 4))])
    >>> views = {"a": [0, 1, 2], "b": [3, 4, 5], "noise": slice(6, 10)}
    >>> model = kw.MKLClustering(views, n_clusters=[2, 3, 4]).fit(X)
    >>> model.n_clusters_, model.view_weights_["noise"]
    (3, 0.0)
    """

    n_clusters: str | int | Iterable[int] = field(default="auto", kw_only=False)
    weights: Any = "auto"
    reference: str | list[str] | None = None

    __metadata_request__fit = {"groups": UNUSED}  # noqa: RUF012, scikit-learn reads it by name

    def _method(self) -> ClusteringMethod:
        return ClusteringMethod(self._numbers(), self.weights, self.reference)

    def _numbers(self) -> int | list[int] | None:
        """The number of clusters, those to choose from, or None for the usual ones."""
        if is_auto(self.n_clusters):
            return None
        numbers = as_list(self.n_clusters)
        for number in numbers or [self.n_clusters]:  # an empty list is refused as no number
            check_number("n_clusters, if not 'auto',", number, at_least=1, whole=True)
        choices = sorted({int(number) for number in numbers})
        if isinstance(self.n_clusters, Integral) or choices == [1]:
            return choices[0]
        return choices

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows, of shape (n_rows, n_features), or a dict with a table for each view. A row
            lacks the views in which it is all NaN.
        y : object, default=None
            It is ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            A row of weight k counts as k copies of it, which weigh in scaling and in k-means. A row
            of weight 0 is only placed, as a new row is.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = with_reference_apart(X, self.views, self.reference)
        self._fit(self._method(), Clusters(), X, sample_weight=sample_weight)
        outliers = self.outliers_
        if len(outliers):
            ids = getattr(match_rows(X)[0], "index", None)
            names = ids[outliers] if isinstance(ids, pd.Index) else outliers
            warn(
                f"The clusters were found without {counted(len(outliers), 'row')} far from the "
                f"rest: {listing(names)}. Check for a wrong unit, a missing logarithm or a code "
                "for a gap. Each is put in the nearest cluster, and listed in outliers_."
            )
        return self

    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Place each row in a cluster, by its nearest landmarks.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            Each row's cluster, numbered as in `labels_`.
        """
        return self._scores(X, view).argmax(axis=1)
