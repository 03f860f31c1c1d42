"""Mergeable records of tensors."""
