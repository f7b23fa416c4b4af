"""Kernel objects. Each computes exactly its formula, with scikit-learn's parameter names."""

from kernelweave._kernels.formulas import (
    RBF,
    ChiSquared,
    Cosine,
    HistogramIntersection,
    Laplacian,
    Linear,
    Polynomial,
    Tanimoto,
)

__all__ = [
    "RBF",
    "ChiSquared",
    "Cosine",
    "HistogramIntersection",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Tanimoto",
]
