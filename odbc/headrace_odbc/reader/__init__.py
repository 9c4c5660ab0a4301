"""Reads a range of time from a table."""
