"""Rewrites that compute the same with fewer layout conversions, one to a file."""
