"""`diagnose`, and the model that it writes."""
