from contextvars import copy_context

import pytest

from nearfold.index.items import Parts
from nearfold.index.limits import memory_gate
from nearfold.index.storage.filters import parse_path
from tests.index.stores import DIM, SETTINGS, add

TEXT = 100_000


@pytest.mark.parametrize(
    ("parts", "count", "each"),
    [
        (Parts(), 2, TEXT),
        (Parts(), 60, TEXT),
        (Parts(fields=(parse_path("text"),)), 60, TEXT),
        (Parts(payloads=False, vectors=True), 60, 4 * DIM),
    ],
)
def test_a_reply_reserves_its_size(database, parts, count, each):
    photos, reserved, context = database.create("photos", SETTINGS), [], copy_context()
    add(photos, 0, 1, text="x" * TEXT)
    context.run(memory_gate.set, reserved.append)
    assert len(context.run(photos.get, ["0"] * count, parts).ids) == count
    assert sum(reserved) == pytest.approx(count * each, rel=0.01)
