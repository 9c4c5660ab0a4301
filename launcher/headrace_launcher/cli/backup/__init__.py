"""`headrace backup` and `headrace restore`: all that a box remembers, in one file."""
