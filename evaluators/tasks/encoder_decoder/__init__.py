"""What `generate` and `transcribe` share for a model in parts. This is no task of its own."""
