"""What a request may hold, and the page's form for it. Both come from the table of options."""

import re
from typing import Any

from routetune.configs.option import Option, Sent
from routetune.configs.options import OPTIONS


def _sent(how: Sent) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.sent is how)


TEXT = _sent(Sent.AS_TEXT)
REPEATED = tuple(name for name in TEXT if OPTIONS[name].kind.is_repeated)
FOLDERS = _sent(Sent.AS_FOLDER)
SINGLE_FILES = _sent(Sent.AS_FILE)
MODEL_FILES = ("model", "weights")
FILES = (*MODEL_FILES, *FOLDERS, *SINGLE_FILES)
STAGED = "upload"
"""The field that names a model which was sent ahead, in place of `model` and `weights`."""

# A section of the form runs from the option that is named here to the next that is.
_SECTIONS = {
    "routes": "What to try",
    "shapes": "More on shapes",
    "inputs": "Samples",
    "score": "Score",
    "metric": "Metric",
    "objective": "What counts as best",
    "budget": "Limits",
}
_LABELS = {"dim": "Dimensions", "inputs": "Sample inputs", "reference": "Reference outputs"}
# A request can name neither a function nor a path, and its samples are tensors.
_NOT_OFFERED = re.compile(r"^Text, images, |; name:file,…|[,;]? or module:function")


def form_document() -> dict[str, Any]:
    """Each option that a request can set, with what a form needs to offer it."""
    section = ""
    offered = []
    for name, option in OPTIONS.items():
        section = _SECTIONS.get(name, section)
        if option.sent is not Sent.NEVER:
            offered.append(_field(option, section))
    return {"options": offered}


def _field(option: Option, section: str) -> dict[str, Any]:
    kinds = {Sent.AS_TEXT: "text", Sent.AS_FILE: "file", Sent.AS_FOLDER: "files"}
    return {
        "name": option.name,
        "flag": option.flag,
        "label": _LABELS.get(option.name, option.name.replace("_", " ").capitalize()),
        "help": _NOT_OFFERED.sub("", option.help),
        "section": section,
        "type": kinds[option.sent],
        "repeated": option.name in REPEATED,
        "choices": list(option.kind.choices),
        "only_choices": bool(option.kind.choices) and not option.kind.may_name_code,
    }
