"""`tune doctor --self-test`: each part of a sweep, run on this machine's own back end."""

import json
import platform
import tempfile
import time
import traceback
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import routetune
from routetune.api import self_test_checks as checks
from routetune.api.doctor import doctor
from routetune.api.documents import Document
from routetune.configs.atomic import replacing
from routetune.configs.errors import InputError, MachineError, NoWinnerError
from routetune.configs.values import PathLike
from routetune.search.listening import Listener, Progress, ignore

_PACKAGES = ("cuda-", "numpy", "nvidia-", "nvmath", "onnx", "polygraphy", "tensorrt")
_LOG_TAIL = 4000
_REPORTED = (checks.CheckFailed, InputError, MachineError, NoWinnerError)


def self_test(
    output: PathLike, backend: str | None, device: str | None, on_progress: Listener = ignore
) -> Document:
    """Run the checks, and write a report to attach to a bug. It holds none of the user's files."""
    with (
        replacing(Path(output).expanduser()) as draft,
        tempfile.TemporaryDirectory(prefix="routetune-self-test-") as folder,
    ):
        draft.touch()  # A report that cannot be written is refused before the wait.
        bench = checks.Bench(Path(folder), backend, device)
        on_progress(Progress("Trying each back end"))
        document = doctor()
        results = []
        for name, check in checks.CHECKS.items():
            on_progress(Progress(f"Checking {name}"))
            results.append({"check": name, **_run(check, bench)})
        has_passed = all(each["result"] != "failed" for each in results)
        document["self_test"] = {
            "passed": has_passed,
            "backend": bench.tested_on,
            "report": str(output),
            "checks": results,
        }
        report = {
            **document,
            "routetune": routetune.__version__,
            "python": platform.python_version(),
            "system": platform.platform(),
            "packages": _packages(),
            "logs": {} if has_passed else _log_tails(Path(folder)),
        }
        draft.write_text(json.dumps(report, indent=1) + "\n")
    return document


def _run(check: Callable[[checks.Bench], str], bench: checks.Bench) -> Document:
    started = time.monotonic()
    try:
        result, detail = "passed", check(bench)
    except checks.CheckSkipped as reason:
        result, detail = "skipped", str(reason)
    except _REPORTED as error:
        result, detail = "failed", str(error)
    except Exception:  # A bug of ours is just what the report is for.
        result, detail = "failed", traceback.format_exc()
    return {"result": result, "detail": detail, "time_s": round(time.monotonic() - started, 1)}


def _packages() -> dict[str, str]:
    installed = {str(each.name).lower(): each.version for each in metadata.distributions()}
    return {name: installed[name] for name in sorted(installed) if name.startswith(_PACKAGES)}


def _log_tails(folder: Path) -> dict[str, str]:
    return {
        str(log.relative_to(folder)): log.read_text(errors="replace")[-_LOG_TAIL:]
        for log in sorted(folder.rglob("*.log"))
    }
