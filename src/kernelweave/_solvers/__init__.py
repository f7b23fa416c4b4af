"""What is optimised at fixed kernel weights. `table.py` lists the solvers that a loss can name."""
