"""The answer to a prompt, a token at a time."""
