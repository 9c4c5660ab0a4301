"""Adding, editing and deleting sources and targets, by forms that are made from their settings models."""
