"""A sweep, for people: who won, by how much, and why each other route lost."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from routetune.cli.terminal import Row, line, table
from routetune.evaluators import backends
from routetune.evaluators.errors import some
from routetune.report import reasons, text

Document = dict[str, Any]
CommandLine = Callable[..., str]

_MOST_ROWS = 60
_NODES_NAMED = 8
_VERDICT_STYLES = {None: "bold yellow", "none_eligible": "bold red", "default_stands": "bold"}
_STYLES = {"eligible": "", "inaccurate": "yellow", "duplicate": "dim", "pending": "dim"}


def sweep(document: Document, command_line: CommandLine) -> None:
    """Print a sweep's trials, its verdict and what to do next."""
    machine, gate = document["machine"], document["gate"]
    trials = {trial["id"]: trial for trial in document["trials"]}
    winner = trials.get(document["winner"])
    line(
        f"Sweep {document['sweep']}: {Path(document['model']).name} on {machine['hardware']} "
        f"({document['backend']} {machine['version']}), "
        f"gate {text.gate(gate)}",
        "bold",
    )
    line()
    _trials(document, winner)
    line()
    _verdict(document, winner)
    if winner:
        _evidence(document, winner, trials)
    for note in document["notes"]:
        line(f"Note: {note}", "dim")
    if any(trial["status"] in ("failed", "crashed", "timed_out") for trial in trials.values()):
        line(f"Logs: {Path(trials[0]['log']).parent}", "dim")
    if winner:
        name = f"best.{backends.named(document['backend']).engine_suffix}"
        line(f"Export it with: {command_line('export', document['sweep'], '-o', name)}")
    elif document["state"] == "incomplete":
        line(f"If it is not running, carry on with: {command_line('resume', document['sweep'])}")


def _trials(document: Document, winner: Document | None) -> None:
    ordered = reasons.ranked(document)
    shown = [trial for index, trial in enumerate(ordered) if index < _MOST_ROWS or not trial["id"]]
    by_rate = document["objective"] == "throughput"
    headings = [">#", "Route", ">ms", ">Calls/s" if by_rate else ">p99 ms", ">Loss", "Result"]
    has_score = bool(document["gate"].get("score"))
    if has_score:
        headings[-2:-1] = [">Score", ">Drop"]

    def row(trial: Document) -> Row:
        latency = trial["latency_ms"] or {}
        second = trial["throughput_qps"] if by_rate else latency.get("p99")
        figures = [text.figure(latency.get("median")), text.figure(second)]
        figures += text.accuracy_cells(trial, has_score=has_score)
        cells = [
            str(trial["id"]),
            text.route(trial["route"]),
            *figures,
            reasons.result(trial, winner),
        ]
        return cells, "bold green" if trial is winner else _STYLES.get(trial["status"], "red")

    table(headings, map(row, shown))
    if hidden := Counter(trial["status"] for trial in ordered[_MOST_ROWS:] if trial["id"]):
        counts = ", ".join(f"{number:,} {status}" for status, number in hidden.items())
        line(f"Also {counts}. --json has them all.", "dim")


def _verdict(document: Document, winner: Document | None) -> None:
    headline, *rest = reasons.verdict(document)
    line(headline, _VERDICT_STYLES.get(document["verdict"], "bold green"))
    for each in rest:
        line(each)
    if limit := document["stopped_by"]:
        flag = "--" + limit.replace("_", "-")
        line(
            f"The search was stopped by {flag}. `tune resume {flag} …` takes it further.", "yellow"
        )


def _evidence(document: Document, winner: Document, trials: dict[int, Document]) -> None:
    line(
        f"On the device {text.figure(winner['latency_ms']['median'])} ms, with copies "
        f"{text.figure(winner['finals']['end_to_end_ms'])} ms, back to back "
        f"{text.figure(winner['throughput_qps'])} calls/s"
    )
    _profiles(document, winner, trials[0])
    if document["objective"] == "throughput" and "tokens_per_s" not in winner:
        first = next(iter(document["shapes"]["opt"].values()), None) or [1]
        batch = int(winner["route"].get("batch", first[0]))
        line(f"{text.figure(winner['throughput_qps'] * batch)} samples/s at batch {batch}")
    if len(document["earned"]) > 1:
        parts = (
            f"{each['knob']}={each['value']} "
            + (f"{each['speedup']:.2f}×" if each["speedup"] else "(not tried alone)")
            for each in document["earned"]
        )
        line(f"Earned by: {', '.join(parts)}")
    repaired = [t for t in trials.values() if t.get("repair", {}).get("nodes") and t["cost"]]
    if repaired:
        _repair(winner if winner in repaired else repaired[0], trials)
    if len(document["frontier"]) > 1:
        points = (trials[id] for id in document["frontier"])
        parts = (
            f"#{t['id']} {text.figure(t['latency_ms']['median'])} ms at {text.loss(t['loss'])}"
            for t in points
        )
        select = text.select_command(document["gate"])
        line(f"Speed against loss: {', '.join(parts)}. {select} chooses again.")


def _profiles(document: Document, winner: Document, default: Document) -> None:
    before = default.get("profiles") or []
    for number, figures in enumerate(winner.get("profiles", ())):
        was = f", default route {text.figure(before[number]['median_ms'])} ms" if before else ""
        line(
            f"  {figures['name']} (weight {document['profiles'][number]['weight']:g}): "
            f"{text.figure(figures['median_ms'])} ms{was}"
        )
    if "tokens_per_s" in winner:
        was = f" (default route {text.figure(default['tokens_per_s'])})" if before else ""
        line(
            f"First token in {text.figure(winner['first_token_ms'])} ms, then "
            f"{text.figure(winner['tokens_per_s'])} tokens/s{was}"
        )


def _repair(trial: Document, trials: dict[int, Document]) -> None:
    nodes, precision = trial["repair"]["nodes"], trial["route"]["precision"]
    plain = {**trial["route"], "precision": precision.partition("-")[2] or "fp16"}
    unrepaired = next((t["cost"] for t in trials.values() if t["route"] == plain), None)
    cost = f"{trial['repair']['work_share']:.1%} of the MatMul and Conv work"
    if unrepaired:
        cost += f", {trial['cost'] / unrepaired - 1:+.1%} time"
    kept = "in fp32" if precision == "mixed" else "unquantized"
    line(
        f"#{trial['id']} keeps {text.count(len(nodes), 'node')} {kept} ({cost}): "
        f"{some(nodes, _NODES_NAMED)}"
    )
