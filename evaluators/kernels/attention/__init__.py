"""Attention, by cuDNN."""
