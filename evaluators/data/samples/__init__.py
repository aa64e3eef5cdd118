"""The samples that a model is gated and timed on: read, generated and stored."""
