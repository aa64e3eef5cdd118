"""Looks inside an engine: where it leaves the reference, and how fast each layer could be."""
