"""What goes into a bundle, and what a machine must match to use one."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import routetune
from routetune.configs import values
from routetune.configs.errors import ConfigError
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import Metric
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.evaluators.model.specs import ModelInfo
from routetune.search.rig import workload_of
from routetune.storage import bundle
from routetune.storage.errors import BundleError
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Sweep
from routetune.verbs.reopening import recorded_setup
from routetune.verbs.results import SweepResult

DIFFERENCES = ("runtime", "device", "driver")


def write(result: SweepResult, record: Sweep, folder: WorkFolder, target: Path) -> None:
    setup, winner, store = recorded_setup(record), result.require_winner(), folder.engines
    workload = workload_of(setup, folder, record)
    sha256, index = str(winner.engine_sha256), workload.timed_index()
    engine, *weights = store.intact_files(sha256)
    members = {bundle.ENGINE: engine, **{path.name: path for path in weights}}
    if store.cache_path(sha256).exists():
        members[bundle.KERNELS] = store.cache_path(sha256)
    for path in sorted(workload.folder.glob(f"{index}.*.npy")):
        members["0." + path.name.partition(".")[2]] = path
    document = result.to_json()
    measured = next(trial for trial in document["trials"] if trial["id"] == winner.id)
    manifest = {
        "routetune": routetune.__version__,
        "sweep": result.id,
        "route": dict(winner.route),
        "run_settings": dict(setup.run_options(winner.route)),
        "objective": setup.settings.objective,
        "verdict": result.verdict,
        "speedup": document["speedup"],
        "measurements": {key: value for key, value in measured.items() if key != "log"},
        "model": {
            "name": setup.model.name,
            "sha256": record.identity["the model"],
            "weights_sha256": record.identity["the weight files"],
        },
        "plugins": {fingerprint([Path(each)]): Path(each).name for each in setup.info.plugins},
        "machine": asdict(replace(setup.machine, native_knobs="", gpu_uuid=None)),
        "info": asdict(replace(setup.info, plugins=())),
        "checks": [asdict(_without_code(check)) for check in setup.criteria.checks],
    }
    bundle.write(target, manifest, members)


def _without_code(check: Check) -> Check:
    """The user's own metric is only named: a bundle must not choose code to run."""
    name = check.metric.name
    return replace(check, metric=replace(check.metric, name=name[max(0, name.rfind(":")) :]))


@dataclass(frozen=True)
class Contents:
    """A bundle whose checksums hold, unpacked in a folder."""

    path: Path
    folder: Path
    manifest: Mapping[str, Any]
    info: ModelInfo
    machine: Machine
    criteria: Criteria
    backend: Backend

    @classmethod
    def unpack(cls, path: Path, folder: Path, device: str | None, plugins: Sequence[Path]) -> Self:
        manifest = bundle.unpack(path, folder)
        try:
            machine, info = Machine(**manifest["machine"]), ModelInfo.from_json(manifest["info"])
            checks = (Check(**c | {"metric": Metric(**c["metric"])}) for c in manifest["checks"])
            criteria = Criteria(tuple(checks))
            # Which of several GPUs it was measured on does not matter.
            default = "cpu" if machine.device == "cpu" else "cuda:0"
            (backend,) = backends.candidates(machine.backend, default)
        except (KeyError, TypeError, ValueError) as error:
            raise bundle.damaged(path, [f"its manifest cannot be read ({error!r})"]) from None
        chosen = _device(device or default, default)
        (backend,) = backends.candidates(backend.name, chosen, tuple(map(str, plugins)))
        given = {fingerprint([each]) for each in plugins}
        if lacking := [name for sha256, name in manifest["plugins"].items() if sha256 not in given]:
            faults = [f"the plugin {name} is not given, or has changed" for name in lacking]
            raise BundleError(f"{path} needs its plugins", faults, "Give each with --plugin.")
        return cls(path, folder, manifest, info, machine, criteria, backend)

    def require_model(self, model: Path) -> None:
        weights = [model.parent / name for name in self.info.weight_files]
        made_from = self.manifest["model"]
        if (fingerprint([model]), fingerprint(weights)) != (
            made_from["sha256"],
            made_from["weights_sha256"],
        ):
            fault = f"it was made from another model than {model}"
            raise BundleError(f"{self.path} does not fit", [fault], "Sweep the new model.")

    def require_fit(self, here: Machine, allow: Collection[str] = ()) -> list[str]:
        """Refuse, naming each difference that is not allowed. Return those that are."""
        if unknown := set(allow) - set(DIFFERENCES):
            raise ConfigError(
                f"Cannot allow '{min(unknown)}'. Choose from {', '.join(DIFFERENCES)}."
            )
        then, now = _qualities(self.machine), _qualities(here)
        found = {
            kind: f"it is qualified for the {kind} {then[kind] or 'none'}, and this machine has "
            f"{now[kind] or 'none'}"
            for kind in DIFFERENCES
            if then[kind] != now[kind]
        }
        faults = [fault for kind, fault in found.items() if kind not in allow]
        if faults or here.problem:
            raise BundleError(
                f"{self.path} does not fit this machine",
                faults + ([here.problem] if here.problem else []),
                "Use a matching machine, or build for this one with `tune recheck`.",
            )
        return list(found.values())


def _device(written: str, default: str) -> str:
    try:
        device = values.device(written)
    except ValueError as error:
        raise ConfigError(f"--device cannot be '{written}': {error}") from None
    if (device == "cpu") != (default == "cpu"):
        raise ConfigError(f"This bundle runs on {default.partition(':')[0]}. Leave --device out.")
    return device


def _qualities(machine: Machine) -> dict[str, str]:
    return {
        "runtime": f"{machine.backend} {machine.version}" if machine.version else "",
        "device": re.sub(r", \d+ cores$", "", machine.hardware),
        "driver": machine.driver,
    }
