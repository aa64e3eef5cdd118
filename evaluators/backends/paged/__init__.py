"""Engines of steps that are a whole decoder, with its cache in pages on a GPU."""
