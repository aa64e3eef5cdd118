"""Gives products and look-ups the shapes that fast kernels need."""
