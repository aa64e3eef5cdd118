"""Folds constants, shapes and scales, so that less is left to compute."""
