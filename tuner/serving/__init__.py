"""Serves bundles over HTTP, in the protocols that clients already have."""
