"""Shards on a Dask cluster. Import these modules only once Dask is known to be installed."""
