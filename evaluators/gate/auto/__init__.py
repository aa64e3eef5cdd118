"""The default metric: a relative error that no large value, offset or single row can hide in."""
