"""The tensor operators of the Ascend Vision SDK. `operators.py` has their table."""
