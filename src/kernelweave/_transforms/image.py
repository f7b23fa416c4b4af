"""The public transformer for images."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernelweave._arrays import Array, dense
from kernelweave._data.converters.images import Pictures
from kernelweave._data.frames import as_pandas
from kernelweave._data.raw_table import RawTable
from kernelweave._data.records import Records
from kernelweave._transforms.encoders import Encoding


class Image(TransformerMixin, BaseEstimator):
    """Pixels and histograms of gradients and colours, and optionally a pretrained embedding too.

    It takes paths, Pillow images, encoded bytes and arrays, of any mode and up to 64 million
    pixels. In `transforms` it applies to a view's columns of images, and ``kernels="auto"`` then
    gives each descriptor kernels of its own. It needs the extra `image`.

    Parameters
    ----------
    model : str, path-like or None, default=None
        The name or folder of a Hugging Face image model, such as "facebook/dinov2-small", whose
        embeddings are then used too. This needs the extra `vision`. A model that needs its own code
        is refused.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> X = pd.DataFrame({"scan": list(digits.images[:110])})
    >>> model = kw.EMKLClassifier(transforms={"scan": kw.transforms.Image()})
    >>> model.fit(X[10:], digits.target[10:110]).predict(X[:2]).tolist()
    [0, 1]
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pin the model, and learn the range of any pixels that have more than 8 bits.

        Parameters
        ----------
        X : sequence of images, or data frame of images
            The images. An array has one along each step of its first axis.
        y : object, default=None
            It is ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        records = _as_images(X)
        self._encoding = self._learn(records, np.ones(records.shape[0]))
        self._columns = [str(name) for name in records.frame.columns]
        return self

    def _learn(self, records: Records, weights: Array) -> Encoding:
        return Encoding.learn(records, weights, image_model=self.model)

    def transform(self, X: Any) -> Array:
        """Turn images into numbers.

        Parameters
        ----------
        X : sequence of images, or data frame of images
            The images, in as many columns as `fit` had.

        Returns
        -------
        features : ndarray of shape (n_rows, n_features)
            Each descriptor has a length of at most 1. A gap gives NaN.
        """
        check_is_fitted(self, "_encoding")
        return dense(self._encoding.transform(_as_images(X)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the numbers that the images become.

        Parameters
        ----------
        input_features : sequence of str, default=None
            The columns' names. By default they are those that `fit` saw.

        Returns
        -------
        names : ndarray of str
            Each column's name, a descriptor and a position, as in ``photo (gradients)[7]``.
        """
        check_is_fitted(self, "_encoding")
        columns = self._columns if input_features is None else list(map(str, input_features))
        return np.array(self._encoding.feature_names(columns), dtype=object)


def _as_images(X: Any) -> Records:
    X = as_pandas(X)
    if isinstance(X, str | bytes) or not np.iterable(X):
        raise ValueError("X must be a sequence or a table of images. Put a single one in a list.")
    is_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU"
    if not (is_table or isinstance(X, pd.DataFrame | pd.Series)):
        X = np.fromiter(X, object)  # pandas would take the images' rows for columns
    frame = pd.DataFrame(X)
    return Records.of(RawTable.of_frame(frame), [Pictures()] * frame.shape[1])
