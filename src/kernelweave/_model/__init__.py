"""The fitted model as plain data: it predicts, and `save` writes it."""
