"""Threads, memory, devices, compiled code and Dask."""
