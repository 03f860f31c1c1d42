"""`profile`, and the runs that it gives."""
