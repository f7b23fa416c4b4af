"""Kernel objects. Each computes exactly its formula, with scikit-learn's parameter names.

``a + b``, ``a * b`` and ``2 * a`` are kernels too, and each counts as one.
"""

from kernelweave._kernels.formulas import (
    RBF,
    BrayCurtis,
    ChiSquared,
    Cosine,
    HistogramIntersection,
    Laplacian,
    Linear,
    Polynomial,
    Tanimoto,
)
from kernelweave._kernels.similarity import Similarity

__all__ = [
    "RBF",
    "BrayCurtis",
    "ChiSquared",
    "Cosine",
    "HistogramIntersection",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Similarity",
    "Tanimoto",
]
