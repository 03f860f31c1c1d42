"""What each Paddle op is in primitives, a file per family."""
