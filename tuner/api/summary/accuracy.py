"""What the gate found of the winner, and what the samples could not show."""

from collections.abc import Iterator

from routetune.api import wording
from routetune.api.summary.measured import Measured
from routetune.api.summary.model import Kind, Statement
from routetune.evaluators.errors import some
from routetune.evaluators.gate.criteria import Criteria
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

_NODES_NAMED = 8
_ROUNDING = 1e-6


def statements(measured: Measured) -> Iterator[Statement]:
    """Whatever the samples lack, the advice on them is given once."""
    winner, criteria = measured.winner, measured.sweep.criteria
    if winner and criteria:
        yield from (Statement(Kind.ACCURACY, text) for text in _found(winner, criteria))
        yield from (Statement(Kind.DETAIL, text) for text in _repair(winner, criteria))
    gaps = list(_gaps(measured)) if criteria else []
    has_inputs = bool(measured.sweep.settings.inputs)
    doubt = _doubt(winner, criteria) if winner and criteria and has_inputs else None
    if gaps or doubt:
        is_risky = winner and winner.calibrated_on_generated
        remedy = f"Give {'more' if has_inputs else 'real ones'} with --inputs."
        text = " ".join([*gaps, doubt or remedy])
        yield Statement(Kind.WARNING if is_risky else Kind.NOTE, text)


def given(sweep: SweepRecord) -> str | None:
    """How much the user gave, in their own terms, once that is known."""
    if sweep.settings.counted or sweep.samples is None:
        return sweep.settings.counted
    return wording.count(sweep.samples, "sample")


def _found(winner: Trial, criteria: Criteria) -> Iterator[str]:
    if criteria.score and winner.score_result:
        yield f"Its {criteria.score.describe(winner.score_result)}."
    for output, (changed, total) in winner.accuracy.decisions.items() if winner.accuracy else ():
        if changed or not winner.is_default:
            decisions = wording.count(total, "decision")
            yield f"It changes {changed:,} of the reference's {decisions} in '{output}'."


def _repair(winner: Trial, criteria: Criteria) -> Iterator[str]:
    repair, held_out = winner.repair, winner.held_out
    if repair and repair.keep:
        kept = "in fp32" if winner.route.get("precision") == "mixed" else "unquantized"
        yield (
            f"It keeps {wording.count(len(repair.keep), 'node')} {kept} ({repair.work_share:.1%} "
            f"of the MatMul and Conv work): {some(repair.keep, _NODES_NAMED)}"
        )
    if repair and repair.barriers:
        nodes = wording.count(len(repair.barriers), "node")
        yield f"It stops fusions after {nodes}: {some(repair.barriers, _NODES_NAMED)}"
    if held_out and held_out.score and criteria.score:
        yield f"On samples held out from its repair, {criteria.score.describe(held_out.score)}."
    elif held_out:
        yield f"On samples held out from its repair, its loss is {wording.loss(held_out.loss)}."


def _gaps(measured: Measured) -> Iterator[str]:
    """Each thing that more or real samples would settle."""
    sweep, winner = measured.sweep, measured.winner
    has_inputs = bool(sweep.settings.inputs)
    too_few = f"{given(sweep) or 'the samples'} cannot both calibrate and check it"
    if not has_inputs and any(trial.accuracy for trial in measured.trials):
        yield "Accuracy was checked on generated inputs."
    if winner and winner.calibrated_on_generated:
        why = f", since {too_few}" if has_inputs else ""
        yield f"The winner was calibrated on generated samples{why}. It may be wrong on real ones."
    elif any(
        t.is_unproven and (not winner or measured.screened_faster(t)) for t in measured.trials
    ):
        why = too_few if has_inputs else "those cannot calibrate it"
        yield f"An 8-bit route may {'be faster' if winner else 'pass'}, but {why}."
    repair = winner.repair if winner else None
    if winner and repair and (repair.keep or repair.barriers) and not winner.held_out:
        yield "No sample was held out from the winner's repair."


def _doubt(winner: Trial, criteria: Criteria) -> str | None:
    """Whether its rows are too few, with how many would do. The model as given is not in doubt."""
    score = winner.score_result
    if not (score and criteria.score) or (winner.is_default and abs(score.drop) < _ROUNDING):
        return None
    return criteria.score.doubt(score)
