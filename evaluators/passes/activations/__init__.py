"""Rewrites of GELU."""
