from routetune.configs.settings import Settings
from routetune.routes.route import Route
from routetune.session.assembling import worth_trying
from routetune.session.parts import limits_of
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import Finalist, Finals, PartSweep, Verdict
from routetune.storage.trial_record import Speed, Trial


def test_limits_are_shared_in_proportion_to_time():
    waiting = [PartSweep("encoder", 0.25), PartSweep("decoder", 0.75)]
    limits = limits_of(Settings(budget_s=1000, max_trials=20), waiting, spent_s=300)
    assert (limits["budget_s"], limits["max_trials"]) == (100, 5)


def test_a_gain_that_a_parts_finals_left_in_doubt_is_tried_in_the_whole():
    trials = [
        Trial(0, Route({}), TrialState.ELIGIBLE),
        Trial(1, Route({"precision": "int8"}), TrialState.ELIGIBLE),
        Trial(2, Route({"precision": "int4"}), TrialState.INACCURATE),
    ]
    timed = [Finalist(n, "", Speed(ms, ms, 1), ms, ()) for n, ms in enumerate([10, 7, 5])]
    finals = Finals(Verdict.DEFAULT_STANDS, 0, 6, tuple(timed))
    assert worth_trying(finals, trials) == [trials[1]]
