import asyncio
import math
import time

import pytest

from nearfold.cli.load import pacing
from nearfold.cli.load.pacing import Run
from nearfold.cli.load.summary import Summary
from nearfold.cli.load.tally import Tally
from nearfold.client import ResourceExhaustedError


async def nothing():
    pass


async def shed():
    raise ResourceExhaustedError


def test_a_fixed_rate_keeps_to_its_timetable_while_no_call_is_answered():
    dues, all_sent = [], asyncio.Event()

    async def stall(tally, due):
        dues.append(due)
        if len(dues) == 3:
            all_sent.set()
        await tally.timed("call", all_sent.wait(), due)

    run = pacing.run_precisely(pacing.fixed_rate([(stall, 1)], 0.6, 50))
    assert [due - dues[0] for due in dues[:3]] == pytest.approx([0, 0.02, 0.04])
    assert (run.started, run.unsent) == (len(dues), 30 - len(dues))


def test_a_closed_loop_holds_its_callers_and_follows_the_weights():
    waiting, most, made = set(), [], []

    def operation(kind):
        async def call(tally, due):
            made.append(kind)
            waiting.add(asyncio.current_task())
            most.append(len(waiting))
            await asyncio.sleep(0)
            waiting.remove(asyncio.current_task())

        return call

    mix = [(operation("often"), 9), (operation("seldom"), 1)]
    pacing.run_precisely(pacing.closed_loop(mix, 0.2, 5))
    assert max(most) == 5
    assert made.count("seldom") / len(made) == pytest.approx(0.1, abs=0.06)


def test_a_rate_that_cannot_be_sent_ends_on_its_own_and_blames_the_generator():
    run = pacing.run_precisely(
        pacing.fixed_rate([(lambda tally, due: tally.timed("call", nothing(), due), 1)], 0.1, 1e9)
    )
    assert run.started + run.unsent == 1e8
    assert "never started" in run.bottleneck


@pytest.mark.parametrize(
    ("late_ms", "cores", "reason"), [(50, 0.1, "50 ms late"), (None, 0.95, "95%"), (1, 0.5, "None")]
)
def test_lateness_or_a_full_core_blames_the_generator(late_ms, cores, reason):
    assert reason in str(Run(Tally(), 1, 100, 0, late_ms, cores).bottleneck)


def tally_of(seconds_late, failures=0):
    async def fill():
        for late in seconds_late:
            await tally.timed("call", nothing(), time.monotonic() - late)
        for _ in range(failures):
            with pytest.raises(ResourceExhaustedError):
                await tally.timed("call", shed())

    tally = Tally()
    asyncio.run(fill())
    return tally


def test_latency_counts_from_when_a_call_was_due():
    figures = tally_of(range(100, 10_100, 100), failures=1).stats(seconds=4)
    percentiles = [figures.p50_ms, figures.p95_ms, figures.p99_ms]
    assert percentiles == pytest.approx([5e6, 9.5e6, 9.9e6], rel=1e-3)
    assert (figures.per_second, figures.errors) == (25, {"RESOURCE_EXHAUSTED": 1})


def test_shedding_cannot_pass_for_speed():
    def missed(tally):
        return Summary.of(Run(tally, 1, 100, 0, None, 0), max_p99=1e6).missed

    assert missed(tally_of([0] * 99, failures=1)) == []
    assert "calls failed" in missed(tally_of([0] * 98, failures=2))[0]
    assert tally_of([], failures=1).strict_p99_ms() == math.inf
    assert missed(Tally()) == ["no call succeeded"]
