# TEMPORARY
from kernelweave._kernels.representation import Representation

Channel = Representation
