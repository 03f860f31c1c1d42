"""int8: where a scheme rounds, the grids that suit a model, and the layers that hurt."""
