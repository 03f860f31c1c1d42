"""The parts of `batch`: options, prepared jobs, shards and their driver, and the result."""
