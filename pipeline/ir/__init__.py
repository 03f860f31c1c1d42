"""The graph, its weights and its control flow."""
