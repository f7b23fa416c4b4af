"""Solvers for models on a few landmark rows, which learn by passes over the rows."""
