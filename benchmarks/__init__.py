"""The measurements behind the manual's figures: a module for each question."""
