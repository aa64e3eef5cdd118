"""What a request may hold, and the page's form for it. Both come from the table of options."""

import re
from typing import Any

from routetune.configs.option import Option, Sent
from routetune.configs.options import OPTIONS
from routetune.evaluators import tasks
from routetune.service.request_files import PROCESSOR_FILES


def _sent(how: Sent) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.sent is how)


TEXT = _sent(Sent.AS_TEXT)
REPEATED = tuple(name for name in TEXT if OPTIONS[name].kind.is_repeated)
FOLDERS = _sent(Sent.AS_FOLDER)
SINGLE_FILES = _sent(Sent.AS_FILE)
MODEL_FILES = ("model", "weights")
FILES = (*MODEL_FILES, *FOLDERS, *SINGLE_FILES)
BESIDE_THE_MODEL = ("weights", "processor")
DATA_FILES = tuple(name for name in (*FOLDERS, *SINGLE_FILES) if name not in BESIDE_THE_MODEL)
EARLIER, REUSED = "earlier", "reuse"
"""The fields that name an earlier sweep, and each field whose files are to be taken from it."""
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
_LABELS = {
    "dim": "Dimensions",
    "inputs": "Sample inputs",
    "reference": "Reference outputs",
    "processor": "Processor files",
}
_HELP = {
    "processor": "For text, images or audio: tokenizer.json or preprocessor_config.json, with "
    "config.json and the like. Or choose the model's folder, and they are picked from it."
}
# A request can name neither a function nor a path.
_NOT_OFFERED = re.compile(r"; name:file,…|[,;]? or module:function")


def form_document() -> dict[str, Any]:
    """Each option that a request can set, with what a form needs to offer it."""
    section = ""
    offered = []
    for name, option in OPTIONS.items():
        section = _SECTIONS.get(name, section)
        if option.sent is not Sent.NEVER:
            offered.append(_field(option, section))
    return {"options": offered}


def label(option: Option) -> str:
    """What the form calls it."""
    return _LABELS.get(option.name, option.name.replace("_", " ").capitalize())


def _field(option: Option, section: str) -> dict[str, Any]:
    kinds = {Sent.AS_TEXT: "text", Sent.AS_FILE: "file", Sent.AS_FOLDER: "files"}
    choices = tasks.NAMES if option.name == "task" else option.kind.choices
    return {
        "name": option.name,
        "flag": option.flag,
        "label": label(option),
        "help": _HELP.get(option.name) or _NOT_OFFERED.sub("", option.help),
        "patterns": list(PROCESSOR_FILES) if option.name == "processor" else [],
        "section": section,
        "type": kinds[option.sent],
        "repeated": option.name in REPEATED,
        "choices": list(choices),
        "only_choices": bool(choices) and not option.kind.may_name_code,
    }
