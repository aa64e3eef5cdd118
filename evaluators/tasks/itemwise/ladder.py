"""The few shapes that batches are padded to, on an engine that compiles each new one."""

import itertools

from routetune.configs.values import Shapes
from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.model.specs import ModelInfo, Profile

_FEWEST_TOKENS = 16


def steps(info: ModelInfo) -> tuple[tuple[int, int], ...]:
    """Rows and tokens, in any profile. A profile with another open dimension has none.

    Texts have two dimensions to cover, so their rows go up in larger steps.
    """
    found: set[tuple[int, int]] = set()
    for profile in info.profiles:
        if _has_open_texts(profile):
            low, opt, high = profile.min[IDS], profile.opt[IDS], profile.max[IDS]
            lengths = _powers(2, max(low[1], _FEWEST_TOKENS), high[1])
            rows = {low[0], opt[0], *_powers(4, low[0], high[0])}
            found |= {(opt[0], opt[1]), *itertools.product(rows, lengths)}
        elif profile.batches and _only_rows_vary(profile):
            sizes, timed = profile.batches, profile.opt[profile.batched[0]][0]
            found |= {(rows, 0) for rows in (sizes[0], timed, *_powers(2, sizes[0], sizes[-1]))}
    return tuple(sorted(found))


def shapes_at(profile: Profile, rows: int, tokens: int) -> Shapes | None:
    """Those of a step's inputs. None if the step lies outside this profile."""
    if tokens:
        changed: Shapes = dict.fromkeys(like_ids(profile), (rows, tokens))
    else:
        changed = {name: (rows, *profile.opt[name][1:]) for name in profile.batched}
    fits = changed and all(profile.holds(name, shape) for name, shape in changed.items())
    return {**profile.opt, **changed} if fits else None


def like_ids(profile: Profile) -> list[str]:
    """The inputs that have a value for each token."""
    return [name for name, shape in profile.max.items() if shape == profile.max[IDS]]


def _has_open_texts(profile: Profile) -> bool:
    """Whether it takes ids and their mask, at more than one length."""
    has_mask = len(profile.opt.get(IDS, ())) == 2 and not set(MASKS).isdisjoint(like_ids(profile))
    return has_mask and profile.min[IDS][1] < profile.max[IDS][1] and not profile.values


def _only_rows_vary(profile: Profile) -> bool:
    is_fixed = all(profile.min[name][1:] == profile.max[name][1:] for name in profile.opt)
    return is_fixed and not profile.values


def _powers(base: int, low: int, high: int) -> set[int]:
    """Those in the range, and its top."""
    return {high, *(base**n for n in range(high.bit_length()) if low <= base**n <= high)}
