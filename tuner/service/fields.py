"""What a request may hold, from the table of options."""

from routetune.configs.option import Sent
from routetune.configs.options import OPTIONS


def _sent(how: Sent) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.sent is how)


TEXT = _sent(Sent.AS_TEXT)
REPEATED = tuple(name for name in TEXT if OPTIONS[name].kind.is_repeated)
FOLDERS = _sent(Sent.AS_FOLDER)
SINGLE_FILES = _sent(Sent.AS_FILE)
FILES = ("model", "weights", *FOLDERS, *SINGLE_FILES)
