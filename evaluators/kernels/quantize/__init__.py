"""Rounding to 8 bits, where the kernel before cannot do it."""
