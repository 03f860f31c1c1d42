"""Rewrites that keep a model's function, and may spare it layout conversions."""
