"""The sweep: its loop, its waves of trials, and the finals."""
