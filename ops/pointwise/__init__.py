"""Tracing pointwise kernels, and the machine that runs chains of them."""
