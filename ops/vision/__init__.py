"""The tensor operators of the Ascend Vision SDK. `kernels/vision.py` has their table."""
