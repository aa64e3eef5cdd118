"""Sweep settings, their TOML form and the shipped presets."""
