"""Measures what a model computes on samples."""
