"""Operators as a device computes them in fp16, and the values that they reach on the way."""
