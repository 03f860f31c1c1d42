"""From a model to Dask tasks, and from their records to summaries and stores."""
