"""Each command's JSON document, for people."""

import shlex

from routetune.api import wording
from routetune.cli.explanation_view import explanation as explanation
from routetune.cli.profile_view import breakdown as breakdown
from routetune.cli.refinement_view import refinement as refinement
from routetune.cli.sweep_view import CommandLine, Document
from routetune.cli.sweep_view import sweep as sweep
from routetune.cli.sweep_view import whole_sweep as whole_sweep
from routetune.cli.terminal import Row, line, paragraph, table
from routetune.cli.upkeep_views import comparison as comparison
from routetune.cli.upkeep_views import removed as removed
from routetune.cli.upkeep_views import sweeps as sweeps
from routetune.evaluators.errors import some
from routetune.evaluators.model.specs import show_shape


def plan(document: Document, command_line: CommandLine) -> None:
    """Print the routes of a dry run."""
    for route in document["routes"]:
        line(wording.route(route))
    routes = wording.count(document["count"], "route")
    listed = ""
    if len(document["routes"]) != document["count"]:
        listed = f" ({len(document['routes']):,} listed)"
    how = "choose among them as it goes" if document["adaptive"] else "try them in this order"
    line(
        f"{routes}{listed}. Search `{document['search']}` would {how}, beside the default route.",
        "bold",
    )
    for note in document["notes"]:
        line(note, "dim")


def exported(document: Document, command_line: CommandLine) -> None:
    """Print what was written, and what running it needs."""
    line(f"Wrote {document['path']} ({wording.brief_route(document['route'])})", "bold")
    line(f"sha256 {document['sha256']}", "dim")
    for caveat in document["caveats"]:
        line(caveat, "yellow")
    if document["format"] == "bundle":
        line(f"Check it where it is to run: {shlex.join(['tune', 'verify', document['path']])}")
    if document["format"] == "onnx" and document["build_settings"]:
        line(f"It was built with: {wording.route(document['build_settings'])}")
    for command in document["rebuild"]:
        line(f"Build it again with: {command}")
    driver = f", driver {document['driver']}" if document["driver"] else ""
    line(
        f"It was measured with {document['backend']} {document['version']} on "
        f"{document['hardware']}{driver}, and with: {wording.route(document['run_settings'])}"
    )
    for need in document["needs"]:
        line(need)
    for bounds, names in _inputs_by_range(document["shapes"]).items():
        line(f"It was gated with {some(names, most=3)} at {bounds}")


def _inputs_by_range(shapes: Document) -> dict[str, list[str]]:
    """A decoder has two inputs for each layer, and all of them have one range."""
    inputs: dict[str, list[str]] = {}
    for name, low in shapes["min"].items():
        bounds = dict.fromkeys(map(show_shape, (low, shapes["max"][name])))
        inputs.setdefault(" to ".join(bounds), []).append(f"'{name}'")
    return inputs


def written(document: Document, command_line: CommandLine) -> None:
    """Print the path of a new file."""
    line(f"Wrote {document['path']}", "bold")


def verified(document: Document, command_line: CommandLine) -> None:
    """Print what a bundle did on this machine."""
    now, then = document["latency_ms"], document["recorded_latency_ms"]
    line(f"Verified {document['bundle']} on {document['hardware']}", "bold green")
    line(f"{document['model']['name']}, {wording.route(document['route'])}")
    line(f"Its checksums hold and its sample passes, with loss {wording.loss(document['loss'])}.")
    line(
        f"{wording.figure(now)} ms now, {wording.figure(then)} ms on record ({now / then - 1:+.1%})"
    )
    for difference in document["differences"]:
        line(f"Allowed: {difference}.", "yellow")


def rechecked(document: Document, command_line: CommandLine) -> None:
    """Print the new sweep, and whether the old winner still wins."""
    sweep(document, command_line)
    before, wins = document["before"], document["still_wins"]
    was = f" at {before['speedup']['estimate']:.2f}×" if before["speedup"] else ""
    line()
    paragraph(
        f"{wording.route(before['route'])} {'still wins' if wins else 'no longer wins'}. It won "
        f"sweep {before['sweep']}{was}, on {before['machine']['hardware']} with "
        f"{document['backend']} {before['machine']['version']}.",
        "bold green" if wins else "bold red",
    )


def serving(document: Document, command_line: CommandLine) -> None:
    """Print where a server listens, its models and its token."""
    line(f"Serving at {document['url']}", "bold")
    for name, task in document.get("models", {}).items():
        line(f"  {name} ({task})")
    line(
        f"ROUTETUNE_TOKEN={document['token']}"
        if document["token"]
        else "The token is ROUTETUNE_TOKEN."
    )


def replayed(document: Document, command_line: CommandLine) -> None:
    """Print how each strategy would have done."""

    def row(each: Document) -> Row:
        is_found = each["route"] is not None
        found = [each["builds_to_best"], f"{each['behind_best']:.1%}"] if is_found else ["-", "-"]
        cells = [each["search"], each["builds"], *found, each["unrecorded"]]
        return [*map(str, cells), wording.route(each["route"]) if is_found else "nothing"], ""

    table(
        ["Search", ">Builds", ">Found at", ">Behind best", ">Unrecorded", "Found"],
        map(row, document["searches"]),
    )
    if any(each["unrecorded"] for each in document["searches"]):
        line(
            "Unrecorded routes count as failed builds. Record a sweep with --search full.", "yellow"
        )


def knobs(document: Document, command_line: CommandLine) -> None:
    """Print the knobs on offer."""

    def row(knob: Document) -> Row:
        extra = list(knob["on_request"])
        if knob["integers"]:
            extra.append("..".join(map(str, knob["integers"])))
        values = " ".join(knob["values"])
        if extra:
            values = f"{values} ({' '.join(extra)})".lstrip()
        return [knob["name"], knob["stage"], knob["default"], values, knob["help"]], ""

    line(
        f"Knobs of {document['backend']} on {document['device']}. "
        "Values in brackets must be written out.",
        "bold",
    )
    table(["Knob", "Stage", "Default", "Values", "What it does"], map(row, document["knobs"]))
    line(f"Groups: {' '.join('@' + name for name in document['groups'])}")
    line("Graph rewrites are listed for a MODEL that has their pattern.", "dim")


def diagnosis(document: Document, command_line: CommandLine) -> None:
    """Print which back ends work."""

    def row(each: Document) -> Row:
        state = f"{each['problem']}." if each["problem"] else f"works on {each['hardware']}"
        cells = [each["backend"], each["device"], each["version"] or "-", state]
        return cells, "yellow" if each["problem"] else "green"

    table(["Back end", "Device", "Version", "State"], map(row, document["backends"]))
    for warning in document["warnings"]:
        line(f"Warning: {warning}.", "bold red")
    auto = document["auto"]
    line(
        f"--backend auto takes {auto['backend']} on {auto['device']}."
        if auto
        else "No back end works.",
        "bold",
    )
    if "self_test" in document:
        _self_test(document["self_test"])


def _self_test(test: Document) -> None:
    def row(each: Document) -> Row:
        last_line = each["detail"].strip().rpartition("\n")[2]  # The report has the traceback.
        style = {"passed": "green", "skipped": "dim", "failed": "red"}[each["result"]]
        return [each["check"], each["result"], f"{each['time_s']:g}", last_line], style

    line()
    table(["Check", "Result", ">Seconds", "What it saw"], map(row, test["checks"]))
    where = f" with {test['backend']}" if test["backend"] else ""
    line(f"The self-test {'passed' if test['passed'] else 'failed'}{where}.", "bold")
    line(f"Wrote {test['report']}, to attach to a bug report.")
