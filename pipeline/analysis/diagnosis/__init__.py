"""Finds the layers that break a model in low precision: survey, suspects, search, causes."""
