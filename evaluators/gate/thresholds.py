"""Refuses a threshold that was plainly meant as a similarity or a percentage."""

from routetune.configs.errors import ConfigError
from routetune.evaluators.gate.criteria import Check, Criteria

# For each metric that is a share: the largest threshold that may be meant as a loss.
_LARGEST = {"cos": 0.5, **dict.fromkeys(("auto", "rel", "l0", "top1", "topk", "greedy"), 0.75)}
# From here to 100, a percentage is taken for how much must agree rather than how much may differ.
_AGREEMENT_PERCENT = 50


def require_plausible(criteria: Criteria) -> None:
    """Raise ConfigError, saying what to type. A sweep that is resumed is not asked again."""
    for check in criteria.checks:
        if check.threshold > _LARGEST.get(check.metric.name, float("inf")):
            is_shared = all(each.threshold == check.threshold for each in criteria.checks)
            raise ConfigError(_advice(check, "" if is_shared else f"{check.name}="))


def _advice(check: Check, prefix: str) -> str:
    threshold, metric = check.threshold, check.metric.label
    problem = (
        f"--threshold {threshold:g} would pass nearly any '{check.output}': it bounds the loss "
        f"{metric}, which is 0 for a perfect engine and about 1 for a useless one."
    )
    if threshold < 1:
        meant, loss = f"a similarity of at least {threshold:g}", 1 - threshold
    elif threshold <= _AGREEMENT_PERCENT:
        meant, loss = f"a loss of at most {threshold:g}%", threshold / 100
    elif threshold < 100:
        meant, loss = f"an agreement of at least {threshold:g}%", 1 - threshold / 100
    else:
        meant, loss = "a loss of at most 1%", 0.01
    return f"{problem} For {meant}, type --threshold {prefix}{loss:.6g}."
