"""Moves tensors into a format's range by powers of two, without changing the model's function."""
