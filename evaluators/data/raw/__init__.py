"""Turns text and images into samples, as the model's own tokenizer or processor would."""
