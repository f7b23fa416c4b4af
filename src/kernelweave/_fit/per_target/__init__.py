"""A ridge regression in which each target has its own kernel weights and C."""
