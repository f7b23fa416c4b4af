"""The public transformer for images."""

from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.images import Pictures
from kernelweave._data.frames import as_pandas
from kernelweave._data.raw_table import RawTable
from kernelweave._data.records import Records
from kernelweave._transforms.encoders import Encoding, EncodingTransformer


class Image(EncodingTransformer):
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

    def _read(self, X: Any) -> Records:
        X = as_pandas(X)
        if isinstance(X, str | bytes) or not np.iterable(X):
            raise ValueError(
                "X must be a sequence or a table of images. Put a single one in a list."
            )
        is_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU"
        if not (is_table or isinstance(X, pd.DataFrame | pd.Series)):
            X = np.fromiter(X, object)  # pandas would take the images' rows for columns
        frame = pd.DataFrame(X)
        return Records.of(RawTable.of_frame(frame), [Pictures()] * frame.shape[1])

    def _learn(self, records: Records, weights: Array) -> Encoding:
        return Encoding.learn(records, weights, image_model=self.model)
