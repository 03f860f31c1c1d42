"""A run as one HTML page. A module for each kind of run builds a `Page`, which `html` renders."""
