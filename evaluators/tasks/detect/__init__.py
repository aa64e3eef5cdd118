"""Finds objects in images, as boxes with a class and a score."""
