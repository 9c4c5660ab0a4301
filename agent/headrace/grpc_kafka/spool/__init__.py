"""The queue on disk between the sources and the targets."""
