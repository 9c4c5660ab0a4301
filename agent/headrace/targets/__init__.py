"""Where batches go: Kafka, a file of JSON Lines, or a Timebase Historian."""
