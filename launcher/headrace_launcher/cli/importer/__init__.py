"""`headrace import`: another product's configuration as ours."""
