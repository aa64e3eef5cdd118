"""Generated samples cannot show that an engine which was calibrated on them is right."""

from dataclasses import dataclass, replace

from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class CalibrationRule:
    """Keeps such an engine from winning, unless the user wrote its precision out."""

    samples_are_generated: bool
    written_precisions: tuple[str, ...] | None
    """None allows any."""

    def applied(self, trial: Trial) -> Trial:
        """The trial, marked if its recipe calibrates on generated samples."""
        if not (self.samples_are_generated and trial.recipe and trial.recipe.is_8_bit):
            return trial
        written = self.written_precisions
        is_asked_for = written is None or trial.route["precision"] in written
        return replace(trial, calibrated_on_generated=True, is_unproven=not is_asked_for)
