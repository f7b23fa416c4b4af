# TEMPORARY
from kernelweave._kernels.base_kernels import KernelList

__all__ = ["KernelList"]
