"""The newest value of each path."""
