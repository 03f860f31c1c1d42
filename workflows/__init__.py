"""The jobs that users run, the readers of their files, and the command line."""
