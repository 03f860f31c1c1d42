"""The Paddle frontend, which needs no part of Paddle. See docs/paddle.md."""
