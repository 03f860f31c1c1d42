"""Readers of the exports of msprof, the profiler of Ascend devices."""
