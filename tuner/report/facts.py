"""What a sweep was asked, and what it measured of its winner, as lines for people."""

from datetime import datetime

from routetune.evaluators.errors import some
from routetune.evaluators.model.specs import show_shape
from routetune.report import text
from routetune.report.reasons import Document, is_repaired, winner_of
from routetune.report.text import shown_gate

_INPUTS_NAMED = 6
_NODES_NAMED = 8


def date(sweep: Document) -> str:
    """When it was begun."""
    return f"{datetime.fromisoformat(sweep['created']):%Y-%m-%d %H:%M} UTC"


def request(sweep: Document) -> dict[str, str]:
    """The question that the sweep answers, by topic."""
    machine = sweep["machine"]
    samples = "generated"
    if sweep["inputs"] == "given":
        samples = "given" if sweep["samples"] is None else f"{sweep['samples']:,} given"
    facts = {
        "Gate": shown_gate(sweep).rule,
        "Samples": samples,
        "Timed at": "; ".join(map(_timed_at, sweep["profiles"])),
        "Range": "; ".join(filter(None, map(_range, sweep["profiles"]))),
        "Objective": sweep["objective"],
        "Routes": f"{sweep['routes']} (search: {sweep['search']})",
        "Device": machine["hardware"],
        "Runtime": f"{sweep['backend']} {machine['version']}",
        "Driver": machine["driver"],
    }
    return {topic: value for topic, value in facts.items() if value}


def measurements(sweep: Document) -> list[str]:
    """The winner's figures, and where its gain comes from."""
    winner = winner_of(sweep)
    if winner is None or sweep.get("parts"):
        return _of_parts(sweep, winner)
    trials = {trial["id"]: trial for trial in sweep["trials"]}
    lines = [
        f"On the device {text.figure(winner['latency_ms']['median'])} ms, with copies "
        f"{text.figure(winner['finals']['end_to_end_ms'])} ms, back to back "
        f"{text.figure(winner['throughput_qps'])} calls/s",
        *_by_profile(sweep, winner, trials[sweep["baseline"]]),
        *_rate(sweep, winner, trials[sweep["baseline"]]),
    ]
    if len(steps := earning_steps(sweep)) > 1:
        parts = (
            f"{change} {gain:.2f}×" if gain else f"{change} (needed to run at all)"
            for change, gain in steps
        )
        lines.append(f"Earned by: {', then '.join(parts)}")
    if sweep.get("luck"):
        lines.append(_on_build_variance(sweep))
    repaired = [t for t in trials.values() if is_repaired(t) and t["comparable"]]
    if repaired:
        shown = winner if winner in repaired else repaired[0]
        if shown["repair"]["nodes"]:
            lines.append(_wider_nodes(shown, sweep))
        if barriers := shown["repair"]["barriers"]:
            lines.append(
                f"#{shown['id']} stops fusions after {text.count(len(barriers), 'node')}: "
                f"{some(barriers, _NODES_NAMED)}"
            )
    return lines


def _of_parts(sweep: Document, winner: Document | None) -> list[str]:
    lines = []
    if winner:
        median_ms = text.figure(winner["latency_ms"]["median"])
        lines.append(f"From raw data to text, a sample of the median length takes {median_ms} ms")
    for part in sweep.get("parts", ()):
        own = f"`tune show {part['sweep']}` has its trials" if part["sweep"] else "it is not begun"
        lines.append(f"The {part['name']} took {part['share']:.0%} of the time as given; {own}")
    return lines


def earning_steps(sweep: Document) -> list[tuple[str, float | None]]:
    """The changes that lead to the winner, in order. Their gains multiply to its speed-up."""
    steps = sweep["steps"]
    labels = ("build variance" if s.get("is_luck") else text.brief_route(s["route"]) for s in steps)
    return [(label, step["speedup"]) for label, step in zip(labels, steps, strict=True)]


def _on_build_variance(sweep: Document) -> str:
    """How much builds differ, and whether the winner owes its gain to that or to its knobs."""
    variance = sweep["luck"]
    rest = sweep["steps"][-1] if sweep["speedup"] and sweep["steps"] else None
    if variance["spread"] is None:
        return (
            "Builds of one route differ by chance, and there were too few to measure that. "
            "Add rebuild=[1..4] to --routes."
        )
    spread = (
        f"Builds differ by {variance['spread']:.1%} by chance, "
        f"as {variance['builds']} of them show."
    )
    if rest is None:
        return spread
    if not rest["route"]:
        return f"{spread} Each of the winner's changes does more than that."
    which = "The winner's other changes" if variance["credited"] else "The winner's changes"
    if not rest["is_luck"]:
        return f"{spread} {which} do more than that together, but were not told apart."
    return (
        f"{spread} {which} are not shown to do anything. Ship the engine that was timed: a new "
        "build of the route may be slower."
    )


def _timed_at(profile: Document) -> str:
    shapes = {name: show_shape(shape) for name, shape in profile["opt"].items()}
    shapes |= {name: f"= {show_shape(at[1])}" for name, at in profile["values"].items()}
    listed = some([f"{name} {shape}" for name, shape in shapes.items()], _INPUTS_NAMED)
    return f"{profile['name']}: {listed}" if profile["name"] else listed


def _range(profile: Document) -> str:
    bounds = {name: (low, profile["max"][name]) for name, low in profile["min"].items()}
    bounds |= {name: (at[0], at[2]) for name, at in profile["values"].items()}
    ranges = [f"{n} {show_shape(a)} to {show_shape(b)}" for n, (a, b) in bounds.items() if a != b]
    return some(ranges, _INPUTS_NAMED) if ranges else ""


def _by_profile(sweep: Document, winner: Document, default: Document) -> list[str]:
    before = default.get("profiles") or []
    lines = []
    for number, figures in enumerate(winner.get("profiles", ())):
        was = f", default route {text.figure(before[number]['median_ms'])} ms" if before else ""
        lines.append(
            f"  {figures['name']} (weight {sweep['profiles'][number]['weight']:g}): "
            f"{text.figure(figures['median_ms'])} ms{was}"
        )
    return lines


def _rate(sweep: Document, winner: Document, default: Document) -> list[str]:
    """How much the winner does in a second, in tokens where it generates them."""
    if "tokens_per_s" in winner:
        before = default.get("tokens_per_s")
        was = f" (default route {text.figure(before)})" if before else ""
        first_ms, rate = text.figure(winner["first_token_ms"]), text.figure(winner["tokens_per_s"])
        return [f"First token in {first_ms} ms, then {rate} tokens/s{was}"]
    if sweep["objective"] != "throughput":
        return []
    first = next(iter(sweep["shapes"]["opt"].values()), None) or [1]
    batch = int(winner["route"].get("batch", first[0]))
    return [f"{text.figure(winner['throughput_qps'] * batch)} samples/s at batch {batch}"]


def _wider_nodes(trial: Document, sweep: Document) -> str:
    nodes, precision = trial["repair"]["nodes"], trial["route"]["precision"]
    plain = {**trial["route"], "precision": precision.partition("-")[2] or "fp16"}
    unrepaired = next((t["comparable"] for t in sweep["trials"] if t["route"] == plain), None)
    cost = f"{trial['repair']['work_share']:.1%} of the MatMul and Conv work"
    if unrepaired:
        cost += f", {trial['comparable']['cost'] / unrepaired['cost'] - 1:+.1%} time"
    kept = "in fp32" if precision == "mixed" else "unquantized"
    return (
        f"#{trial['id']} keeps {text.count(len(nodes), 'node')} {kept} ({cost}): "
        f"{some(nodes, _NODES_NAMED)}"
    )
