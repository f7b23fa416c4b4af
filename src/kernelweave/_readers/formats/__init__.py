"""Step 1: from the bytes of a file to cells of text, or to arrays."""
