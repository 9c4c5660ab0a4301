"""The Completeness pages: each table's calendar, the rows behind it, and verifying and resending."""
