"""From users' files to views, labels and groups."""
