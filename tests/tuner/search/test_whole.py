"""The choice among the parts' engines, with a gate whose answers are known."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from routetune.configs.settings import Settings
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.gate.scores.result import ScoreResult
from routetune.evaluators.parts import scoring
from routetune.routes.route import Route
from routetune.search import whole
from routetune.search.trials import Trials
from routetune.session.parts import limits_of
from routetune.session.whole import PartSweeps
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import Finalist, Finals, PartSweep, Verdict
from routetune.storage.trial_record import Speed, Trial

BOUND = ScoreCheck("wer")
ERRORS = {"fp32": 0, "int8": 0.006, "int4": 0.05}


def trial(precision):
    route = Route({} if precision == "fp32" else {"precision": precision})
    return Trial(0, route, TrialState.ELIGIBLE, engine_sha256=precision)


def search(encoder, decoder, has_time=lambda: True):
    def gate(choice, number):
        rate = sum(ERRORS[each.engine_sha256] for each in choice.values())
        return Accuracy({"drop": rate}, score=ScoreResult(rate, 0, True, 9)), Timing([1.0], 1.0)

    trials = Trials([], Criteria((), BOUND), lambda saved: None)
    candidates = {"decoder": [*map(trial, decoder)], "encoder": [*map(trial, encoder)]}
    defaults = dict.fromkeys(candidates, trial("fp32"))
    found = whole.WholeSearch(defaults, candidates, trials, gate, has_time, lambda trial: None)
    leader, is_done = found.best()
    return str(leader.route), is_done, trials.finished_count


def test_winners_that_pass_together_are_taken():
    assert search(["fp32"], ["int8"]) == ("decoder.precision=int8", True, 2)


def test_the_slowest_part_gets_the_allowance_first():
    assert search(["int8"], ["int4", "int8"]) == ("decoder.precision=int8", True, 5)


def test_a_search_without_time_says_that_it_is_not_done():
    assert search(["int8"], ["int4", "int8"], lambda: False) == ("default", False, 2)


def test_a_faster_whole_wins_its_finals():
    contenders = [trial("fp32"), Trial(1, Route({"a.b": "c"}), TrialState.ELIGIBLE)]
    times = {0: Timing([20.0, 40.0], 60.0), 1: Timing([10.0, 20.0], 30.0)}
    finals = whole.hold_finals(contenders, lambda number: times, lambda: True)
    assert (finals.winner, round(finals.speedup.estimate, 6)) == (1, 2)


def test_limits_are_shared_in_proportion_to_time():
    waiting = [PartSweep("encoder", 0.25), PartSweep("decoder", 0.75)]
    limits = limits_of(Settings(budget_s=1000, max_trials=20), waiting, spent_s=300)
    assert (limits["budget_s"], limits["max_trials"]) == (100, 5)


def test_scoring_stops_only_once_the_bound_is_out_of_reach():
    reference = ["one two three four five"] * 40
    wrong = scoring.score(lambda number: "one two", reference, None, BOUND)
    assert (wrong.rows, wrong.value) == (2, 0.6) and BOUND.reason(wrong)
    nearly = scoring.score(
        lambda n: reference[n] if n else "One, two, three!", reference, None, BOUND
    )
    assert (nearly.rows, nearly.value, BOUND.reason(nearly)) == (40, 0.01, None)


def test_a_gain_that_a_parts_finals_left_in_doubt_is_tried_in_the_whole():
    trials = [trial("fp32"), replace(trial("int8"), id=1), replace(trial("int4"), id=2)]
    trials[2] = replace(trials[2], state=TrialState.INACCURATE)
    timed = [Finalist(n, "", Speed(ms, ms, 1), ms, ()) for n, ms in enumerate([10, 7, 5])]
    own = SimpleNamespace(id="own", finals=Finals(Verdict.DEFAULT_STANDS, 0, 6, tuple(timed)))
    ledger = SimpleNamespace(trials=lambda id: trials, sweep=lambda id: own, folder=None)
    record = SimpleNamespace(whole=SimpleNamespace(parts=[PartSweep("decoder", 1, "own")]))
    with mock.patch("routetune.session.whole.relocated", lambda record, folder: record):
        assert PartSweeps(record, ledger).candidates("decoder") == [trials[1]]
