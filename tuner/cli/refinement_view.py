"""The document of `tune refine`, for people."""

from routetune.api import wording
from routetune.cli.sweep_view import CommandLine, Document, sweep
from routetune.cli.terminal import Row, line, table

_HEADINGS = ("Rewrite", "Site", ">Alike", ">Gap", ">Without", ">With", "Faster", "Where")
_FASTER = {True: "with", False: "without", None: "neither"}


def refinement(document: Document, command_line: CommandLine) -> None:
    """Print each race, and then the sweep that followed."""
    before, races = document["before"], document["races"]
    line(f"The winner of sweep {before['sweep']} is {wording.route(before['route'])}.", "bold")
    if races:
        line("Its regions furthest from their rooflines, each timed alone, in ms:")
        table(_HEADINGS, map(_row, races))
    for race in races:
        if race["failure"]:
            line(f"{race['rewrite']} at {race['site']} was not timed: {race['failure']}", "yellow")
    for note in document["notes"]:
        line(f"Note: {note}", "yellow")
    line()
    if document["now"]:
        sweep(document["now"], command_line)
    elif races:
        line("The races gave no new route, so it stands.", "bold")
    else:
        line("No rewrite has a site that is far from its roofline, so it stands.", "bold")


def _row(race: Document) -> Row:
    times = map(wording.figure, (race["gap_ms"], race["plain_ms"], race["rewritten_ms"]))
    faster = "-" if race["failure"] else _FASTER[race["rewrite_wins"]]
    return [
        race["rewrite"],
        race["site"],
        str(race["count"]),
        *times,
        faster,
        race["description"],
    ], ""
