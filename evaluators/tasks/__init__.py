"""Each kind of request that a model answers."""
