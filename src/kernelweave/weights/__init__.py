"""Ways to choose the weights of the kernels."""

from kernelweave.weights._alignment import Alignment, Nonlinear
from kernelweave.weights._base import LearnedWeights, Problem, Weighting
from kernelweave.weights._consensus import Consensus
from kernelweave.weights._easymkl import EasyMKL
from kernelweave.weights._evidence import Evidence
from kernelweave.weights._grid import Grid
from kernelweave.weights._lp_norm import LpNorm

__all__ = [
    "Alignment",
    "Consensus",
    "EasyMKL",
    "Evidence",
    "Grid",
    "LearnedWeights",
    "LpNorm",
    "Nonlinear",
    "Problem",
    "Weighting",
]
