"""The command line. Commands import their jobs when they run, so that `--help` stays quick."""
