"""From files and flags to a model, its feeds and its datasets."""
