"""Gathers what a report shows, whatever its form."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from routetune.api.result import SweepRef, read
from routetune.configs.flags import command_line
from routetune.configs.values import PathLike
from routetune.report import reasons, text
from routetune.report.reasons import Document
from routetune.storage.folder import WorkFolder


@dataclass(frozen=True)
class Effect:
    """What one change is worth, over all pairs of timed routes that differ in it alone."""

    change: str
    speedup: float
    pairs: int


@dataclass(frozen=True)
class Evidence:
    """A sweep's JSON, with what only a report shows."""

    sweep: Document
    command: str
    samples: dict[int, list[float]]
    """Each finalist's latencies in the finals."""

    @property
    def has_score(self) -> bool:
        return bool(self.sweep["gate"].get("score"))

    @property
    def headings(self) -> list[str]:
        accuracy = ["Score", "Drop"] if self.has_score else ["Loss"]
        return ["#", "Route", "ms", "p99 ms", "Calls/s", *accuracy, "Result"]

    @property
    def facts(self) -> dict[str, str]:
        sweep, machine = self.sweep, self.sweep["machine"]
        facts = {
            "Model": sweep["model"],
            "Device": machine["hardware"],
            "Runtime": f"{sweep['backend']} {machine['version']}",
            "Driver": machine["driver"],
            "Gate": f"{text.gate(sweep['gate'])}, on {sweep['inputs']} inputs",
            "Samples": f"{sweep['samples']:,}" if sweep["samples"] else "",
            "Objective": sweep["objective"],
            "Routes": f"{sweep['routes']} (search: {sweep['search']})",
        }
        return {name: value for name, value in facts.items() if value}

    @property
    def rows(self) -> list[tuple[Document, list[str]]]:
        winner, rows = reasons.winner_of(self.sweep), []
        for trial in reasons.ranked(self.sweep):
            latency = trial["latency_ms"] or {}
            figures = latency.get("median"), latency.get("p99"), trial["throughput_qps"]
            cells = [str(trial["id"]), text.route(trial["route"]), *map(text.figure, figures)]
            cells += text.accuracy_cells(trial, has_score=self.has_score)
            rows.append((trial, [*cells, reasons.result(trial, winner)]))
        return rows

    @property
    def effects(self) -> list[Effect]:
        trials = {trial["id"]: trial for trial in self.sweep["trials"]}
        costs = {
            frozenset(trial["route"].items()): trials.get(trial["duplicate_of"], trial)["cost"]
            for trial in trials.values()
        }
        ratios = defaultdict(list)
        for route, cost in costs.items():
            for change in route:
                without = costs.get(route - {change})
                if cost and without:
                    ratios["=".join(change)].append(without / cost)
        found = (
            Effect(c, statistics.geometric_mean(each), len(each)) for c, each in ratios.items()
        )
        return sorted(found, key=lambda effect: (-effect.speedup, effect.change))


def gather(sweep: SweepRef, workdir: PathLike) -> Evidence:
    """Read a sweep's evidence from its work folder."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        document = read(folder, ledger, sweep).to_json()
        record = ledger.sweep(document["sweep"])
    finalists = record.finals.finalists if record.finals else ()
    samples = {
        finalist.id: [ms for each in finalist.rounds for ms in each.latencies_ms]
        for finalist in finalists
    }
    return Evidence(document, command_line(record.settings), samples)
