"""What do a cluster and a GPU bring?"""

from benchmarks.hardware import cluster, gpu

PARTS = {"dask": cluster.two_workers, "gpu": gpu.against_cpu, "gpu-ceiling": gpu.ceiling}
