"""`headrace service`: the agent under systemd, or as a Windows service."""
