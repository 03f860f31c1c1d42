"""Finds the layers that break a model in low precision: errors, suspects, search, causes."""
