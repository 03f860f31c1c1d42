"""Each module here is a command: a function of the same name."""
