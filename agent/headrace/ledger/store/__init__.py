"""The ledger's file, and all of its SQL."""
