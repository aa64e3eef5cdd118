"""The geometry of the report's charts: percentages across, and pixels down."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from routetune.report import text
from routetune.report.effects import Effect
from routetune.report.evidence import Evidence
from routetune.report.reasons import Document
from routetune.report.text import shown_gate

_HEIGHT = 260
_BINS = 80
_MOST_TICKS = 8
_LEAST_FULL_BAR = math.log(1.5)
_AXIS_TITLES = {
    "latency": "median latency, ms",
    "p99": "p99 latency, ms",
    "throughput": "samples a second",
}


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


def speed_against_loss(sweep: Document) -> dict[str, Any] | None:
    """A point for each timed trial, and a line for each threshold."""
    timed = [t for t in sweep["trials"] if t["comparable"] and t["loss"] is not None]
    if not timed:
        return None
    shown = shown_gate(sweep)
    least, gates = shown.least_loss, shown.thresholds
    heights = [max(gate, least) for gate in gates]
    losses = [max(trial["loss"], least) for trial in timed]
    figures, by_rate = [trial["comparable"] for trial in timed], sweep["objective"] == "throughput"
    speeds = [f["throughput_qps"] * f["batch"] if by_rate else f["cost"] for f in figures]
    across = Scale.over(speeds, 0, 100)
    up = Scale.over([*losses, *heights, *(2 * each for each in heights)], _HEIGHT - 22, 24)
    names = {sweep["baseline"]: "default", sweep["winner"]: "winner"}
    points: list[dict[str, Any]] = [
        {
            "x": across(speed),
            "y": up(loss),
            "kind": "winner" if trial["id"] == sweep["winner"] else trial["status"],
            "label": names.get(trial["id"], ""),
            "title": f"#{trial['id']} {text.brief_route(trial['route'])}",
        }
        for trial, speed, loss in zip(timed, speeds, losses, strict=True)
    ]
    # The higher point's label goes above it and the other's below, so the two never meet.
    for place, point in enumerate(sorted(filter(itemgetter("label"), points), key=itemgetter("y"))):
        point["label_y"] = point["y"] + (21 if place else -12)
        point["anchor"] = "start" if point["x"] < 10 else "middle"
    return {
        "height": _HEIGHT,
        "title": _AXIS_TITLES[sweep["objective"]],
        "faster": "Right" if by_rate else "Left",
        "loss_name": shown.headings[-1].lower(),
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
                "label": f"#{id} {text.brief_route(trials[id]['route'])}",
                "kind": "winner" if id == evidence.sweep["winner"] else "eligible",
                "median": across(medians[id]),
                "bars": [(bin * width, math.ceil(40 * n / tallest)) for bin, n in counts.items()],
            }
        )
    return {"across": across.ticks, "rows": rows, "bar": 0.9 * width}


def effect_bars(effects: Sequence[Effect]) -> list[tuple[Effect, float]]:
    """Each effect with its bar's length, from -50 to 50. A gain of a few percent stays short."""
    widest = max([_LEAST_FULL_BAR, *(abs(math.log(effect.speedup)) for effect in effects)])
    return [(effect, round(50 * math.log(effect.speedup) / widest, 1)) for effect in effects]
