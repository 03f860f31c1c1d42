"""`transdata`, and the model that it writes."""
