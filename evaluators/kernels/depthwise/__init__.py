"""Depthwise convolutions, which are bound by memory."""
