"""The search: its loop, the evaluation of trials, the race and the finals."""
