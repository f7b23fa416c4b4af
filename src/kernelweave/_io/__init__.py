"""Files: models, and the data that users bring."""
