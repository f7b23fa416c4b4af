"""Spectral clustering of several views, and the choice of the number of clusters."""
