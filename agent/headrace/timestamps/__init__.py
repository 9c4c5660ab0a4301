"""Formats, zones and the repeated hour. Pure: callers pass the clock in.

Every time is an int of microseconds since 1970. A *local time* is a wall-clock reading counted as if it were UTC, an
*instant* is UTC, and an *offset* is local time minus instant.
"""
