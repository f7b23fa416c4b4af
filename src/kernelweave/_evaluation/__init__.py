"""Comparing methods on held-out samples."""
