"""The numeric policy of a run."""
