"""Paddle-Lite's optimised models, the `.nb` files that its `opt` writes."""
