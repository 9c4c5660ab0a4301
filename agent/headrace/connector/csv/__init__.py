"""Turns a CSV file or a sheet, as people save it, into a header and typed columns."""
