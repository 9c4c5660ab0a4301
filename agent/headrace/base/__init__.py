"""Plumbing that knows nothing of plants or batches."""
