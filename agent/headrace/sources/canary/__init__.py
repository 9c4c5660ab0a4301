"""The Canary Historian, through its Views service."""
