"""Gives each pixel of an image a class."""
