"""The `pi` connector: an AVEVA PI System, through PI Web API."""
