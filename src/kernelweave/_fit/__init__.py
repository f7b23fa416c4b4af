"""How training data becomes a model. Start at `driver.py`, which runs the stages in order."""
