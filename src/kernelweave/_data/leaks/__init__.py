"""The one door for columns that would flatter a model: identifiers, and copies of the outcome.

Every fit passes through it, and so does every file that is read with labels.
"""
