"""A source that makes its values up, for proving a set-up before any plant is connected."""
