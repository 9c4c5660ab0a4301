"""Flow Software InfoHub, through its v1 REST API."""
