"""Loads and writes agent.json."""
