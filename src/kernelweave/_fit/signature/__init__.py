"""Choosing a short panel of columns, and testing every column. docs/methods.md gives the steps."""
