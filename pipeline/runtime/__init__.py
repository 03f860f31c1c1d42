"""What one task does with one block."""
