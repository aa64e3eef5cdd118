"""Tells from an engine's bytes whether it is right on other processors. Loads no runtime."""

import mmap
from pathlib import Path

FULL_RANGE_KEY = "routetune.full_range_int8_weights"
"""In the metadata of an engine whose integer products can saturate."""

# A node's domain as protobuf writes it: field 7, of 19 bytes. The bare name will not do, since
# ONNX Runtime lists it among the opsets of every model that it saves.
_BLOCKED_LAYOUT_NODE = b"\x3a\x13com.microsoft.nchwc"


def caveats(engine: Path) -> list[str]:
    """Return a sentence for each way in which this CPU engine is wrong on some other CPU."""
    found = []
    if _contains(engine, _BLOCKED_LAYOUT_NODE):
        found.append(
            "This engine's weights are laid out for one processor's vector width. On a CPU with "
            "another (AVX2, AVX-512, Arm) it fails, or gives wrong answers with no error. Sweep "
            "the original model in a new --workdir for an engine that is right on any CPU."
        )
    if _contains(engine, FULL_RANGE_KEY.encode()):
        found.append(
            "Its int8 weights use their full range, so sums can saturate on an x86 CPU without "
            "VNNI. There, open it with graph optimisation on and the session option "
            "session.x64quantprecision=1, or quantize the model with reduce_range."
        )
    return found


def _contains(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(marker) >= 0
