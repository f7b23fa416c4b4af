"""From a view as it is given to the numbers that its kernels compare."""
