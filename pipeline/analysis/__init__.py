"""From a run's records to summaries and verdicts."""
