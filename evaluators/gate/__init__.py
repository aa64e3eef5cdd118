"""The accuracy check: what it asks of each output, its metrics, and its verdict."""
