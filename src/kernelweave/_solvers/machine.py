# TEMPORARY: this whole file
from kernelweave._solvers.base import Solution as Fit  # noqa: F401
from kernelweave._solvers.base import Task, relative  # noqa: F401
from kernelweave._solvers.couplings import view_terms  # noqa: F401
