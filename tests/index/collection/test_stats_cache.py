import threading
from concurrent.futures import ThreadPoolExecutor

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
