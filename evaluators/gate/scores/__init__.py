"""Scores: measures of the task over all samples together, such as accuracy or perplexity."""
