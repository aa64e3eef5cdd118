"""The text of a clip."""
