"""Reading a model, and making the samples that it is gated and timed on."""
