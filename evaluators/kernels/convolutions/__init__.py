"""Convolutions and transposed convolutions, by cuDNN."""
