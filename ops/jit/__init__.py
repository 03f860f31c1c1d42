"""Numba's set-up, vector types, and the compiled code that the loops of other files call.

Numba checks a cached loop against its own file only, so `compiled` adds this folder to the check.
"""
