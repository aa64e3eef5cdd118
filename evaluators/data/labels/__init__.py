"""Reads the right answers that the user gives with --labels."""
