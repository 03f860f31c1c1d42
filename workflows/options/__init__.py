"""The options that commands share, each declared once. Importing them loads no large library."""
