from kernelweave._fit.request import Request as Plan  # noqa: F401  TEMPORARY
