"""Rewrites of convolutions and poolings, and of the layouts around them."""
