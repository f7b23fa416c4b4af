"""Learning from batches, as `partial_fit` does. `method.py` decides what each batch is for."""
