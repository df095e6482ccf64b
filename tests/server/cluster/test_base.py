"""The limits that a shard host puts on the calls that it answers."""

import threading
from concurrent.futures import ThreadPoolExecutor

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import CancelledError
from nearfold.index.limits import reserve_memory
from nearfold.index.sharding.transport import RequestPolicy
from nearfold.server.cluster.base import LARGE_REPLY_BYTES, Receiver, remote
from tests.server.wire import eventually


def answer(receiver, sent, wanted=lambda: True):
    with receiver.answering(sent, wanted) as answered:
        return answered


def test_a_call_stops_at_its_deadline():
    def work_for_ever(_):
        while True:
            checkpoint()

    _, reply = answer(Receiver(object), remote(work_for_ever).under(RequestPolicy(timeout=0.01)))
    assert isinstance(reply, CancelledError)


def test_a_host_builds_two_large_replies_at_a_time_and_small_ones_beside_them():
    receiver, building, finish = Receiver(object), [], threading.Event()
    large = LARGE_REPLY_BYTES + 1

    def build(_, size):
        reserve_memory(size)
        building.append(size)
        return size < large or finish.wait()

    with ThreadPoolExecutor(2) as pool:
        first = [pool.submit(answer, receiver, remote(build, large)) for _ in range(2)]
        eventually(lambda: len(building) == 2)
        try:
            assert answer(receiver, remote(build, 10)) == (10, True)
            _, third = answer(receiver, remote(build, large), wanted=lambda: False)
        finally:
            finish.set()
    assert isinstance(third, CancelledError)
    assert [each.result() for each in first] == [(large, True)] * 2
    assert answer(receiver, remote(build, large)) == (large, True)
