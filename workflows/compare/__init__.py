"""The steps of `compare`: pair the tensors, measure each pair, and judge the whole."""
