"""Subscribes to an MQTT broker: JSON, Telegraf's JSON and Sparkplug B."""
