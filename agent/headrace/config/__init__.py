"""What all configuration files share: JSON documents, placeholders, and the base of the settings models."""
