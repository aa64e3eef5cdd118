from dataclasses import replace

import pytest

from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Check, Criteria
from routetune.evaluators.gate.metrics import Metric
from routetune.routes.route import Route
from routetune.search.trials import Trials, judged
from routetune.storage.states import Failure, TrialState
from routetune.storage.trial_record import Trial

CRITERIA = Criteria((Check("y", "y", Metric("rel"), 0.01),))
RIGHT, WRONG = Accuracy({"y": 0.001}), Accuracy({"y": 0.5})
NO_ROOM = Failure(TrialState.FAILED, "CUDA_ERROR_OUT_OF_MEMORY")
ROUTES = [Route(), Route({"k": "1"}), Route({"k": "2"})]


def trials_of(*stored):
    return Trials(stored, CRITERIA, lambda changed: None)


@pytest.mark.parametrize(
    ("facts", "state"),
    [
        ({"accuracy": RIGHT}, "eligible"),
        ({"accuracy": WRONG}, "inaccurate"),
        ({"accuracy": RIGHT, "violation": "too slow"}, "failed"),
        ({"accuracy": WRONG, "violation": "too slow"}, "inaccurate"),
        ({"accuracy": RIGHT, "failure": Failure(TrialState.TIMED_OUT, "hung")}, "timed_out"),
        ({"accuracy": RIGHT, "duplicate_of": 0}, "duplicate"),
    ],
)
def test_a_state_follows_from_what_is_known(facts, state):
    trial = judged(Trial(1, ROUTES[1], **facts), CRITERIA)
    assert (trial.state, trial.reason is None) == (state, state == "eligible")


def test_an_interruption_puts_unfinished_trials_back_and_does_not_count():
    trials = trials_of()
    with pytest.raises(KeyboardInterrupt), trials.running(ROUTES) as batch:
        trials.record([replace(batch[0], accuracy=RIGHT)])
        raise KeyboardInterrupt
    standing = [(trial.state, trial.attempts) for trial in trials]
    assert standing == [("eligible", 1), ("waiting", 0), ("waiting", 0)]


@pytest.mark.parametrize(("kills", "is_given_up"), [(3, False), (6, True)])
def test_a_trial_that_was_under_way_at_many_kills_runs_alone(kills, is_given_up):
    trials = trials_of(Trial(0, ROUTES[0]), Trial(1, ROUTES[1], TrialState.RUNNING, attempts=kills))
    with trials.running(ROUTES) as (alone,):
        assert (alone.id, alone.failure is not None) == (1, is_given_up)


def test_running_out_of_memory_counts_only_when_the_trial_ran_alone():
    trials = trials_of()
    with trials.running(ROUTES) as batch:
        assert trials.record([replace(batch[1], failure=NO_ROOM)]) == []
    with trials.running(ROUTES) as (alone,):
        (finished,) = trials.record([replace(alone, failure=NO_ROOM)])
    assert (finished.id, finished.state) == (1, "failed")


def test_an_illegal_move_is_a_bug():
    crashed = Trial(0, Route(), TrialState.CRASHED)
    with pytest.raises(RuntimeError, match="from crashed to eligible"):
        trials_of(crashed).record([replace(crashed, accuracy=RIGHT)])
