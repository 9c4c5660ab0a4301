"""`headrace demo`: a sample plant through the real processes."""
