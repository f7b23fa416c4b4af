"""Step 3: which columns are IDs, labels, groups and features, and which rows belong together."""
