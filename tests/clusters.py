"""A real Dask cluster on this machine."""

from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster


@contextmanager
def local_client(processes):
    """A client of two workers. They talk over TCP, so all is pickled even without `processes`."""
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, threads_per_worker=2, processes=processes, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client
