"""Rewrites of layer norms and RMS norms."""
