"""Which columns and rows belong together."""
