"""The web port: health, metrics, the status API, i3X and the console."""
