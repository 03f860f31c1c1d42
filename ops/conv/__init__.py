"""The tuned loops of convolutions, and the geometry of their windows."""
