"""A running agent: its child processes, its configuration and its status."""
