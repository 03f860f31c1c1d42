"""Analyses and rewrites of a graph, one to a file."""
