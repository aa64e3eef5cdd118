"""Computes fewer rows of a batch, or computes them side by side."""
