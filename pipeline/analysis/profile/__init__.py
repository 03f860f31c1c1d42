"""The precision summary, of one sample or of many."""
