"""Rewrites of attention and its masks. `scores` reads it for all of them."""
