"""The public transformer for text."""

from typing import Any

import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.words import Prose
from kernelweave._data.frames import as_pandas
from kernelweave._data.raw_table import RawTable
from kernelweave._data.records import Records
from kernelweave._transforms.encoders import Encoding, EncodingTransformer


# Its output is sparse, so scikit-learn must not try to make a frame of it.
class Text(EncodingTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Words and character n-grams under tf-idf, and optionally a pretrained embedding too.

    As a view's entry in `transforms`, it takes all the view's strings for text. Given for every
    view, as ``transforms=Text(model)``, it applies to the columns that are text anyway.

    Parameters
    ----------
    model : str, path-like or None, default=None
        The name or folder of a sentence-transformers model, whose embeddings are then used too.
        This needs the extra `text`. A model that needs its own code is refused.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> X = pd.DataFrame({"review": ["a lovely fit", "an awful fit", "lovely", "awful"] * 5})
    >>> views, transforms = {"words": ["review"]}, {"words": kw.transforms.Text()}
    >>> model = kw.MKMEDClassifier(views, transforms=transforms).fit(X, ["kept", "returned"] * 10)
    >>> model.predict(pd.DataFrame({"review": ["an awful colour"]})).tolist()
    ['returned']
    """

    def _read(self, X: Any) -> Records:
        frame = pd.DataFrame(as_pandas(X))
        return Records.of(RawTable.of_frame(frame), [Prose()] * frame.shape[1])

    def _learn(self, records: Records, weights: Array) -> Encoding:
        return Encoding.learn(records, weights, text_model=self.model)
