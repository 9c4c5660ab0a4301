"""An OPC UA client. asyncua carries the secure channel and the session; the services are called from here."""
