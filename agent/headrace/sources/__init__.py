"""The connectors other than SQL, one folder each."""
