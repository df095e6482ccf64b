from types import SimpleNamespace

import pytest

from nearfold.index.monitor import cpu_budget


def rests(monkeypatch, share, steps):
    clock, slept = [0.0], []
    monkeypatch.setattr(cpu_budget, "time", SimpleNamespace(thread_time=lambda: clock[0]))
    paced = cpu_budget.CpuBudget(share, slept.append)
    for step in steps:
        clock[0] += step
        paced.rest()
    return slept


@pytest.mark.parametrize("share", [0.001, 0.05, 1])
@pytest.mark.parametrize("step", [0.0001, 0.1])
def test_work_takes_its_share_of_the_time(monkeypatch, share, step):
    work = 5000 * step
    slept = rests(monkeypatch, share, [step] * 5000)
    assert work / (work + sum(slept)) == pytest.approx(share, rel=0.01)


def test_compiling_a_kernel_does_not_silence_the_monitor_for_minutes(monkeypatch):
    assert sum(rests(monkeypatch, 0.05, [10, 0])) < 5
