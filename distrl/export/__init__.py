"""A trained agent for use outside distrl."""
