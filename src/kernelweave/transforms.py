"""Transformers for the `transforms` argument. Any of scikit-learn's works there too."""

from kernelweave._transforms.counts import Counts
from kernelweave._transforms.image import Image
from kernelweave._transforms.text import Text

__all__ = ["Counts", "Image", "Text"]
