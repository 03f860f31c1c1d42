"""Zarr stores and other files, on disk or on S3."""
