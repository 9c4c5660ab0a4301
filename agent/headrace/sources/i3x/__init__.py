"""Reads an i3X 1.0 server, such as a Timebase Historian or another Headrace agent."""
