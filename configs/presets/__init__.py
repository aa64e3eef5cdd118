"""Sweep files that ship with routetune: `--config NAME`, or `@NAME` for the routes alone."""
