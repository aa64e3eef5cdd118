"""The geometry of the report's charts: percentages across, and pixels down."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from routetune.report.evidence import Evidence

_HEIGHT = 260
_BINS = 80
_MOST_TICKS = 8
# A logarithmic axis draws any smaller loss, or any smaller drop of a score, here.
_LEAST_LOSS, _LEAST_DROP = 1e-8, 1e-4


@dataclass(frozen=True)
class Scale:
    """A logarithmic scale, from values to places."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "Scale":
        margin = max(1.02, (max(values) / min(values)) ** 0.06)
        return cls(min(values) / margin, max(values) * margin, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round numbers: evenly spaced over a short range, and by decades over a long one."""
        if self.high < 5 * self.low:
            rough = (self.high - self.low) / 8
            step = _rounded(rough, 10 * rough, (1, 2, 5))[0]
            first, last = math.ceil(self.low / step), int(self.high / step)
            values = [step * n for n in range(first, last + 1)]
        elif self.high < 20 * self.low:
            values = _rounded(self.low, self.high, (1, 2, 3, 5, 7))
        elif self.high < 1000 * self.low:
            values = _rounded(self.low, self.high, (1, 2, 5))
        else:
            values = _rounded(self.low, self.high, (1,))
        shown = values[:: len(values) // (_MOST_TICKS + 1) + 1]
        return [(self(each), f"{each:,.0f}" if each >= 1000 else f"{each:.4g}") for each in shown]


def _rounded(low: float, high: float, digits: Sequence[int]) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [v for power in powers for digit in digits if low <= (v := digit * 10.0**power) <= high]


def speed_against_loss(evidence: Evidence) -> dict[str, Any] | None:
    """A point for each trial at its time in screening, and a line for each threshold."""
    summary, gate = evidence.summary, evidence.sweep["gate"]
    least = _LEAST_DROP if summary.score_name else _LEAST_LOSS
    timed = [
        (row, row.screened, max(row.loss, least))
        for row in summary.rows
        if row.screened and row.loss is not None
    ]
    if not timed:
        return None
    bounds = [gate] if summary.score_name else gate["checks"]
    gates = sorted({each["threshold"] for each in bounds} - {None})
    heights = [max(gate, least) for gate in gates]
    losses = [loss for _, _, loss in timed]
    across = Scale.over([speed for _, speed, _ in timed], 0, 100)
    up = Scale.over([*losses, *heights, *(2 * each for each in heights)], _HEIGHT - 22, 24)
    names = {evidence.sweep["baseline"]: "default", evidence.sweep["winner"]: "winner"}
    points: list[dict[str, Any]] = [
        {
            "x": across(speed),
            "y": up(loss),
            "kind": row.kind,
            "label": names.get(row.id, ""),
            "title": f"#{row.id} {row.route}",
        }
        for row, speed, loss in timed
    ]
    # The higher point's label goes above it and the other's below, so the two never meet.
    for place, point in enumerate(sorted(filter(itemgetter("label"), points), key=itemgetter("y"))):
        point["label_y"] = point["y"] + (21 if place else -12)
        point["anchor"] = "start" if point["x"] < 10 else "middle"
    return {
        "height": _HEIGHT,
        "title": summary.unit,
        "faster": "Right" if evidence.sweep["objective"] == "throughput" else "Left",
        "loss_name": "drop" if summary.score_name else "loss",
        "least": f"{least:g}" if least in losses else None,
        "across": across.ticks,
        "up": up.ticks,
        "gates": [(up(max(gate, least)), f"{gate:.3g}") for gate in gates],
        "points": sorted(points, key=lambda point: bool(point["label"])),
    }


def distributions(evidence: Evidence) -> dict[str, Any] | None:
    """A histogram of each finalist's calls. The slowest 1% lies off the scale."""
    shown = {id: sorted(ms)[: math.ceil(0.99 * len(ms))] for id, ms in evidence.samples.items()}
    if not shown:
        return None
    trials = {trial["id"]: trial for trial in evidence.sweep["trials"]}
    routes = {row.id: row.route for row in evidence.summary.rows}
    medians = {id: trials[id]["latency_ms"]["median"] for id in shown}
    ends = [ms for each in shown.values() for ms in (each[0], each[-1])]
    across = Scale.over([*ends, *medians.values()], 0, 100)
    width = 100 / _BINS
    rows = []
    for id, latencies in shown.items():
        counts = Counter(int(across(ms) / width) for ms in latencies)
        tallest = max(counts.values())
        rows.append(
            {
                "label": f"#{id} {routes[id]}",
                "kind": "winner" if id == evidence.sweep["winner"] else "eligible",
                "median": across(medians[id]),
                "bars": [(bin * width, math.ceil(40 * n / tallest)) for bin, n in counts.items()],
            }
        )
    return {"across": across.ticks, "rows": rows, "bar": 0.9 * width}
