"""Matches an engine's ranked rows with the reference's, which near-ties may have reordered."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.places import Finding
from routetune.evaluators.model.tensors import Array, Tensors

# A row is looked for this far from its own rank, and among so many of the rows most like it.
_REACH = 1024
_NEAREST = 8
# Rows further apart than this, squared, are not the same row.
_FURTHEST = 0.5


@dataclass(frozen=True)
class Matched:
    """A reference whose rows are in the engine's order."""

    reference: Tensors
    gains: Tensors
    """`Hints.gains`, in that order too."""
    disorder: dict[str, Finding]
    """By output: the widest gap between two keys that the engine ranked the other way round."""


def match(outputs: Tensors, reference: Tensors, hints: Hints, eligible: Collection[str]) -> Matched:
    """Reorder the outputs that are ranked together, if every one of them is `eligible`."""
    groups: dict[bytes, list[str]] = {}
    for name, keys in hints.keys.items():
        groups.setdefault(keys.tobytes(), []).append(name)
    matched = Matched(dict(reference), dict(hints.gains), {})
    given = outputs.keys() & eligible
    for names in groups.values():
        if all(n in given and outputs[n].shape == reference[n].shape for n in names):
            with np.errstate(all="ignore"):
                _match_group(names, outputs, hints, matched)
    return matched


def _match_group(names: list[str], outputs: Tensors, hints: Hints, matched: Matched) -> None:
    found, pools = [], []
    for name in names:
        keys, pool = hints.keys[name], matched.reference[name]
        if name in hints.runners_up:
            pool = np.concatenate([pool, hints.runners_up[name]], axis=keys.ndim - 1)
        found.append(_as_lists(outputs[name], keys))
        pools.append(_as_lists(pool, keys))
    gains = _shared_gains(names, outputs, hints)
    orders, findings = [], []
    for item, item_keys in enumerate(keys.reshape(-1, keys.shape[-1])):
        rows, pool = _features([each[item] for each in found], [each[item] for each in pools])
        orders.append(_assign(rows, pool, item_keys))
        findings.append(_disorder(orders[-1], item_keys, gains[item]))
    for name, pool in zip(names, pools, strict=True):
        shape = outputs[name].shape
        matched.reference[name] = _in_order(pool, orders, shape)
        spread_out = np.broadcast_to(gains[..., None, None], pool.shape)
        matched.gains[name] = _in_order(spread_out, orders, shape)
        matched.disorder[name] = max(findings, key=lambda finding: finding.loss)


def _shared_gains(names: list[str], outputs: Tensors, hints: Hints) -> Array:
    """By batch item and rank. A row that is sensitive in one output is so in all."""
    keys = hints.keys[names[0]]
    gains = np.ones((math.prod(keys.shape[:-1]), keys.shape[-1]), np.float32)
    for name in hints.gains.keys() & names:
        spread_out = np.broadcast_to(hints.gains[name], outputs[name].shape)
        own = _as_lists(spread_out, hints.keys[name]).min((2, 3))
        gains[:, : own.shape[1]] = np.maximum(gains[:, : own.shape[1]], own)
    return gains


def _as_lists(array: Array, keys: Array) -> Array:
    """With the axes: batch item, rank, and the parts of a row before and after the ranked axis."""
    axis = keys.ndim - 1
    items, after = math.prod(keys.shape[:-1]), math.prod(array.shape[axis + 1 :])
    return array.reshape(items, -1, array.shape[axis], after).swapaxes(1, 2)


def _in_order(lists: Array, orders: list[Array], shape: tuple[int, ...]) -> Array:
    """The rows that each item's order names, as an output again."""
    ordered = np.stack([rows[order] for rows, order in zip(lists, orders, strict=True)])
    return ordered.swapaxes(1, 2).reshape(shape)


def _features(found: list[Array], pools: list[Array]) -> tuple[Array, Array]:
    """Both sides' rows as points, in which floats count by their columns' spread."""
    columns = []
    for rows, pool in zip(found, pools, strict=True):
        both = np.concatenate([rows, pool]).reshape(len(rows) + len(pool), -1)
        if both.dtype.kind == "f":
            both = np.where(np.abs(both) < 1e30, both, 0).astype(np.float64)
            known = both[len(rows) :]
            spreads = known.std(0) + 0.01 * np.abs(known).mean(0)
            spreads = np.maximum(spreads, np.median(spreads))
            spreads[spreads == 0] = 1
            columns.append((both - known.mean(0)) / spreads / both.shape[1] ** 0.5)
        else:  # Any other label is a whole step away.
            labels = np.unique(both, axis=0, return_inverse=True)[1]
            columns.append(labels.reshape(-1, 1).astype(np.float64))
    points = np.concatenate(columns, axis=1)
    return points[: len(found[0])], points[len(found[0]) :]


def _assign(rows: Array, pool: Array, keys: Array) -> Array:
    """For each row, a row of the pool of its own. The closest pairs are made first."""
    pairs: list[tuple[float, np.intp, np.intp]] = []
    lengths = (pool**2).sum(1)
    for start in range(0, len(rows), _REACH):
        ranks = np.arange(start, min(start + _REACH, len(rows)))
        near = np.arange(max(0, start - _REACH), min(start + 2 * _REACH, len(pool)))
        costs = (rows[ranks] ** 2).sum(1)[:, None] + lengths[near] - 2 * rows[ranks] @ pool[near].T
        # Of rows that look the same, the one nearest in rank is meant.
        costs += (keys[ranks, None] - keys[near]) ** 2 + 1e-9 * np.abs(ranks[:, None] - near)
        best = np.argsort(costs, axis=1)[:, :_NEAREST]
        best_costs = np.take_along_axis(costs, best, 1)
        pairs += zip(best_costs.flat, ranks.repeat(best.shape[1]), near[best].flat, strict=True)
    order, taken = np.full(len(rows), -1), np.zeros(len(pool), bool)
    for cost, rank, candidate in sorted(pairs):
        if cost < _FURTHEST and order[rank] < 0 and not taken[candidate]:
            order[rank] = candidate
            taken[candidate] = True
    for rank in np.flatnonzero(order < 0):  # A changed row, which still has some values right.
        free = np.flatnonzero(~taken)[:_REACH]
        order[rank] = free[np.abs(pool[free] - rows[rank]).clip(max=0.1).sum(1).argmin()]
        taken[order[rank]] = True
    in_place = np.arange(len(rows))
    return min(in_place, order, key=lambda each: ((rows - pool[each]) ** 2).sum())


def _disorder(order: Array, keys: Array, gains: Array) -> Finding:
    """Either key of a pair may be off, so the loss is half the gap between them."""
    kept = keys[order]
    finding = Finding(0.0)
    if (np.diff(keys[: len(order)]) <= 0).all():  # Otherwise the graph promises no order.
        lowest = np.minimum.accumulate(kept)
        lowest_at = np.maximum.accumulate(np.where(kept == lowest, np.arange(len(kept)), 0))
        gaps = (kept - lowest) / np.maximum(gains[order], gains[order[lowest_at]])
        late = int(gaps.argmax())
        early = int(lowest_at[late])
        after = f"after its rank {order[early]} at {early}"
        place = f"the reference's rank {order[late]} comes at {late}, {after}"
        finding = Finding(float(gaps[late]) / 2, place)
    dropped = np.setdiff1d(np.arange(len(order)), order)
    if dropped.size:
        lost = dropped[keys[dropped].argmax()]
        loss = float((keys[lost] - kept.min()) / gains[lost]) / 2
        if loss > finding.loss:
            place = f"the reference's rank {lost} is missing, and its rank {order.max()} is kept"
            finding = Finding(loss, place)
    return finding
