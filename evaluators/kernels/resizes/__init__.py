"""Bilinear resizing of images."""
