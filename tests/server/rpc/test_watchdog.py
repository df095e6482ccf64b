import pytest

from nearfold.server.rpc import watchdog
from nearfold.server.rpc.memory import MemoryBudget


def test_cancellations_lag_only_just_after_a_stall(monkeypatch):
    ticks = iter([0, 0.02, 0.04, 0.06, 5, 5.02, 5.04])
    monkeypatch.setattr(watchdog, "monotonic", lambda: next(ticks))
    lag = watchdog.Watchdog([], MemoryBudget()).cancellation_lag
    assert [lag() for _ in range(7)][2:] == pytest.approx([0, 0, 0.03, 0.01, 0])
