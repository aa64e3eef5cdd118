"""Tells from an engine's bytes where else it loads, and is right. Loads no runtime."""

import mmap
import re
from pathlib import Path

FULL_RANGE_KEY = "routetune.full_range_int8_weights"
"""In the metadata of an engine whose integer products can saturate."""

OLDEST_KEY = "routetune.oldest_runtime"
"""In the metadata, the first release that loads the engine."""

# A node's domain as protobuf writes it: field 7, of 19 bytes. The bare name will not do, since
# the engines of version 0.2 all list it among their opsets.
_BLOCKED_LAYOUT_NODE = b"\x3a\x13com.microsoft.nchwc"


def oldest_release(engine: Path) -> str:
    """As in "1.22". Empty for an engine that was built before engines stated it."""
    with engine.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(OLDEST_KEY.encode())
        entry = content[start : start + 60] if start >= 0 else b""
    stated = re.search(rb"\x12(.)(onnxruntime .*)", entry, re.S)  # Field 2, and its length.
    return stated[2][: ord(stated[1])].decode().removeprefix("onnxruntime ") if stated else ""


def caveats(engine: Path) -> list[str]:
    """Return a sentence for each way in which this CPU engine is wrong on some other CPU."""
    found = []
    if _contains(engine, _BLOCKED_LAYOUT_NODE):
        found.append(
            "This engine's weights are laid out for one processor's vector width. On a CPU with "
            "another (AVX2, AVX-512, Arm) it fails, or gives wrong answers with no error. Sweep "
            "the original model again for an engine that is right on any CPU. Name a new --workdir."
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
