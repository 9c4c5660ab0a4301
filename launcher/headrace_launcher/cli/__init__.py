"""The commands. Each is imported only when it is used, to keep start-up time and memory down."""
