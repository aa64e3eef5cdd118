"""The likeliest classes of a text, a pair of texts or an image."""
