"""The entities in a text."""
