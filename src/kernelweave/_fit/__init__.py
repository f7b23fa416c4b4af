"""From training data to a model. `driver.py` is the way in."""
