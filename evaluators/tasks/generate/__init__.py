"""Text from a decoder."""
