"""Finds a sweep's files again after their project has been moved, work folder and all."""

from dataclasses import replace
from pathlib import Path

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord


def relocated(record: SweepRecord, work_folder: Path) -> SweepRecord:
    """The record with today's paths. The files' hashes are still checked before they are used."""
    record = replace(record, settings=_with_prepared_here(record.settings, work_folder))
    model = record.settings.model
    if model is None or model.exists() or (move := _move(model, work_folder)) is None:
        return record
    old, new = (f"{folder}/".replace("//", "/") for folder in move)

    def moved(path: str) -> str:
        """This also takes `file.py:function`."""
        return new + path.removeprefix(old) if path.startswith(old) else path

    def moved_sources(sources: tuple[Source, ...]) -> tuple[Source, ...]:
        return tuple(
            Source(moved(s.path), {n: moved(f) for n, f in s.files.items()}, moved(s.function))
            for s in sources
        )

    settings = record.settings
    settings = replace(
        settings,
        model=Path(moved(str(model))),
        plugins=tuple(map(moved, settings.plugins)),
        inputs=moved_sources(settings.inputs),
        reference=moved_sources(settings.reference),
        calibration=moved_sources(settings.calibration),
        metric={output: moved(name) for output, name in settings.metric.items()},
        score=settings.score and moved(settings.score),
        labels=settings.labels and moved(settings.labels),
    )
    if record.plan is None:
        return replace(record, settings=settings)
    checks = tuple(
        replace(check, metric=replace(check.metric, name=moved(check.metric.name)))
        for check in record.plan.criteria.checks
    )
    plan = replace(
        record.plan,
        model=replace(record.plan.model, plugins=settings.plugins),
        criteria=replace(record.plan.criteria, checks=checks),
    )
    return replace(record, settings=settings, plan=plan)


def _with_prepared_here(settings: Settings, work_folder: Path) -> Settings:
    """What was made from raw data moves with the work folder, wherever the model is."""
    processor = settings.processor_folder
    if processor is None and settings.part is None:
        return settings
    folder = WorkFolder(work_folder)
    homes = {home.name: home for home in (folder.prepared, folder.workloads)}

    def moved(path: str) -> str:
        for old in Path(path).parents:
            if (
                old.name in homes
                and (new := homes[old.name] / Path(path).relative_to(old)).exists()
            ):
                return str(new)
        return path

    return replace(
        settings,
        inputs=tuple(replace(each, path=moved(each.path)) for each in settings.inputs),
        calibration=tuple(replace(each, path=moved(each.path)) for each in settings.calibration),
        labels=settings.labels and moved(settings.labels),
        processor_folder=processor and Path(moved(str(processor))),
    )


def _move(model: Path, work_folder: Path) -> tuple[Path, Path] | None:
    """The old and the new place of a folder that holds both the model and the work folder."""
    for new in (work_folder, *work_folder.parents[:2]):
        for old in reversed(model.parents):  # The more of its path that is found, the surer.
            if (new / model.relative_to(old)).exists():
                return old, new
    return None
