"""The one judge: every `ok`, `match` or `degraded` comes from here, for any number of samples."""
