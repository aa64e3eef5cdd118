"""Runs a text encoder on its batch's real tokens, laid end to end with no padding."""
