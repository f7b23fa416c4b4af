"""Step 2: what a file does not state, such as where its table starts and which way it lies."""
