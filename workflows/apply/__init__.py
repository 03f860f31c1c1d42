"""`apply`, and the files that it writes."""
