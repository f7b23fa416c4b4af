"""EMKL: least squares on basis functions that each have a kernel of their own."""
