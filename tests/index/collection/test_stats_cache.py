import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError
from tests.index.stores import filled


def test_rounds_that_find_no_statistics_at_once_draw_them_once(database):
    photos, together = filled(database, 2000), threading.Barrier(6)

    def stats(_):
        with photos.read() as reader:
            together.wait()
            return reader.stats()

    with ThreadPoolExecutor(6) as pool:
        drawn = list(pool.map(stats, range(6)))
    assert len(set(map(id, drawn))) == 1


def test_a_round_that_waits_for_another_to_draw_them_can_be_cancelled(database):
    photos = filled(database, 10)
    with (
        photos.stats_lock,
        photos.read() as reader,
        only_while(lambda: False),
        pytest.raises(CancelledError),
    ):
        reader.stats()
