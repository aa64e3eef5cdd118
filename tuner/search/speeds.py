"""The figures of contenders that were timed in the same rounds. Two divide to their speed-up."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from routetune.evaluators.backends.results import Timing, parts_of
from routetune.search.interval import typical
from routetune.storage.trial_record import Speed


def speed_of(id: int, timings: Mapping[int, Sequence[Timing]], *, by_p99: bool) -> Speed:
    """Only rounds that are played `by_p99` are long enough for each to have its own."""

    def over_rounds(figure: str) -> float:
        read = attrgetter(figure)
        return typical({each: list(map(read, timings[each])) for each in timings})[id]

    def of_profile(number: int) -> Speed:
        own = {each: [parts_of(timing)[number] for timing in timings[each]] for each in timings}
        return speed_of(id, own, by_p99=by_p99)

    median_ms = over_rounds("median_ms")
    if by_p99:
        p99_ms = over_rounds("p99_ms")
        median_ms = min(median_ms, p99_ms)
    else:
        p99_ms = max(median_ms, Timing.joined(timings[id]).p99_ms)
    count = len(parts_of(timings[id][0]))
    profiles = tuple(map(of_profile, range(count))) if count > 1 else ()
    return Speed(median_ms, p99_ms, over_rounds("throughput_qps"), profiles)
