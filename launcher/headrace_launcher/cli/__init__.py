"""The commands: app.py declares them, and each has a module that does its work."""
