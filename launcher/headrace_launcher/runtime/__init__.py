"""A running agent: its child processes, its configuration and its status. It knows nothing of HTTP or of commands."""
