"""What a request may hold. Whatever names a path, a plugin or a function is left out."""

SAMPLES = ("inputs", "reference", "calibration")
FILES = ("model", "weights", *SAMPLES)
REPEATED = (
    *("shapes", "min_shapes", "opt_shapes", "max_shapes", "dim", "profile"),
    *("metric", "threshold", "mismatch_rate"),
)
TEXT = (
    *("routes", "backend", "device", "search", "budget", "max_trials", "trial_timeout", "seed"),
    *("objective", "max_latency", "max_memory", "prompt_tokens", "new_tokens"),
    *("atol", "rtol", "top_k", "class_axis", *REPEATED),
)
