"""The document of `tune explain`, for people."""

from routetune.api import wording
from routetune.cli.sweep_view import CommandLine, Document
from routetune.cli.terminal import Row, line, table
from routetune.evaluators import passes
from routetune.evaluators.model.specs import BOUNDS, show_shape

_NODES_SHOWN = 20
_HEADLINES = {
    "kernel": "A wrong kernel: {backend} does not compute what the model says.",
    "rounding": "Rounding: {precision} itself accounts for the error.",
    "rewrite": "A rewrite: the route's graph differs from the model's, even in fp32.",
    "reference": "The reference: the model itself does not give the outputs of --reference.",
    "none": "Nothing: the engine agrees with the reference as closely as fp32 can.",
}


def explanation(document: Document, command_line: CommandLine) -> None:
    """Print the cause, the place, the small model and what to do."""
    verdict = f"cannot win: {document['reason']}" if document["reason"] else "passes the gate"
    line(f"Trial {document['trial']} ({wording.route(document['route'])}) {verdict}.")
    line()
    line(_HEADLINES[document["cause"]].format_map(document), "bold")
    line(
        f"On {document['sample']}, '{document['output']}' is off by {_error(document['error'])}. "
        f"Computed just as it is written, it is off by {_error(document['rounding_error'])}."
    )
    if document["first"]:
        _trail(document["first"], document["largest"])
    if document["model"]:
        _small_model(document["model"])
    line()
    for advice in _advice(document):
        line(advice)
    for note in document["notes"]:
        line(f"Note: {note}", "yellow")
    driver = f", driver {document['driver']}" if document["driver"] else ""
    settings = wording.route(document["build_settings"] | document["run_settings"])
    line(
        f"{wording.count(document['builds'], 'build')} with {document['backend']} "
        f"{document['version']} on {document['hardware']}{driver}. Settings: {settings}",
        "dim",
    )


def _trail(first: Document, largest: list[Document]) -> None:
    place = f"{first['operator']} '{first['node']}'"
    before, after = first["error_before"], first["error_after"]
    line()
    if first["overflows"]:
        line(f"It starts at {place}, which overflows: values reach {first['largest_value']:.3g}.")
    elif after is None or (before is not None and after > 2 * before):
        line(
            f"It starts at {place}, where the error goes from {_error(before)} to {_error(after)}."
        )
    else:
        line(f"It builds up over many nodes, and is half as large by {place}.")

    def row(drift: Document) -> Row:
        errors = _error(drift["error_before"]), _error(drift["error_after"])
        return [*errors, drift["operator"], drift["node"]], ""

    if len(largest) > 1:
        table([">Error in", ">Error out", "Operator", "Where it grows most"], map(row, largest))


def _small_model(model: Document) -> None:
    nodes, count = model["nodes"], wording.count(len(model["nodes"]), "node")
    line()
    if model["shows_it"]:
        line(f"The smallest model found that shows it has {count}:", "bold")
    else:
        line(f"Built again on its own, this model of {count} did not show it:", "bold yellow")
    if len(nodes) > _NODES_SHOWN:
        line(f"The last {_NODES_SHOWN} are listed. --json has them all.", "dim")
    table(["Operator", "Node"], (([n["operator"], n["name"]], "") for n in nodes[-_NODES_SHOWN:]))
    place = f": {model['place']}" if model["place"] else ""
    line(
        f"From right inputs, its '{model['tensor']}' is off by {_error(model['error'])} "
        f"({_error(model['rounding_error'])} as written){place}."
    )
    if model["only_when_fused"]:
        line("With every tensor marked as an output it is right: the fault is in their fusion.")
    elif model["only_when_fused"] is not None:
        line("It is wrong even with every tensor marked as an output.")
    line(f"Wrote {model['path']}", "bold")
    line(f"Its inputs: {model['inputs']}")
    line(f"Its right outputs: {model['reference']}")
    if shapes := model["shapes"]:
        for name in shapes["opt"]:
            bounds = ", ".join(f"{bound} {show_shape(shapes[bound][name])}" for bound in BOUNDS)
            line(f"It was built with '{name}' at {bounds}")


def _advice(document: Document) -> list[str]:
    cause, model = document["cause"], document["model"]
    if cause == "kernel":
        advice = [f"Report it to the makers of {document['backend']}, with the line below."]
        if model:
            advice.append("The files hold those nodes' weights, and values made from your sample.")
        return advice
    if cause == "rewrite":
        return [f"Leave out the rewrite that reaches that node: {', '.join(document['rewrites'])}."]
    if cause == "reference":
        return ["Check the export, and that each reference belongs to its input."]
    if not document["reason"]:
        return ["There is nothing to repair."]
    repaired = passes.repaired_forms().get(document["precision"])
    if cause == "rounding" and repaired:
        return [f"precision={repaired} looks for the fewest nodes to keep in a wider type."]
    return ["Use a wider type, or a gate that allows for this one: see --threshold and --score."]


def _error(error: float | None) -> str:
    return "infinity" if error is None else wording.loss(error)
