"""What kind a sweep's note is. The ledger holds notes as plain text, which tells their kind."""

import re
from enum import StrEnum

_FLAG_OR_COMMAND = re.compile(r"(?<![\w-])--[a-z]|`tune ")


class Note(StrEnum):
    """Those that a summary treats in a way of their own. Ledgers hold these very words."""

    BUSY_CPU = "Other programs kept the CPU busy. Stop them, and confirm with `tune compare`."
    SHARED_GPU = "Another process was on the GPU. Stop it, and confirm with `tune compare`."
    THREADS_LEFT_OUT = (
        "Routes that only add a thread count were kept out of the finals, since a busy CPU favours "
        "fewer threads. To tune for such a machine, sweep with --fixed threads=1."
    )
    GENERATED_INPUTS = "Accuracy was checked on generated inputs. Give real ones with --inputs."
    GENERATED_CALIBRATION = (
        "8-bit routes were calibrated on generated inputs. Give real ones with --inputs or "
        "--calibration."
    )


def has_advice(note: str) -> bool:
    """Whether a note names a flag or a command, and so belongs in a short verdict."""
    return bool(_FLAG_OR_COMMAND.search(note))
