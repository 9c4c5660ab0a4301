"""The points of a running agent, for whatever serves them: paths, current values, history and live values."""
