"""Knobs, route expressions, the lazy route space and search strategies."""
