"""Reads JSON and CSV from web APIs, by polling or as Server-Sent Events."""
