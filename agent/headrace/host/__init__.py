"""The process of one source: it runs the connector, schedules the ledger's jobs, and publishes their batches."""
