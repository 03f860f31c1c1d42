"""The layouts in which devices store tensors, a file for each family."""
