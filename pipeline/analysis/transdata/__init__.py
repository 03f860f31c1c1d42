"""The TransData summary: what layout conversions cost, and which layers force them.

A plan (`planned`) and a device's profile (`profiled`) each become a `flow`, which one classifier
reads.
"""
