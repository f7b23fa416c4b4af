"""Which tasks, which c, and what probabilities."""
