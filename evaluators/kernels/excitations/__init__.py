"""Squeeze and excitation: an image times a gate for each channel, made from its mean."""
