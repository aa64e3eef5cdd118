"""Reading and describing a model."""
