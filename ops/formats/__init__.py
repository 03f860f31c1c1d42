"""Number formats. Kernels compute in float32, and a format rounds those values to its own."""
