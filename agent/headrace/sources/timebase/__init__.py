"""Reads the tags of a Timebase Historian."""
