from contextvars import copy_context

import pytest

from nearfold.index.filters import parse_path
from nearfold.index.limits import memory_gate
from nearfold.index.values.options import Include
from tests.index.stores import DIM, SETTINGS, add

TEXT = 100_000


@pytest.mark.parametrize(
    ("include", "count", "each"),
    [
        (Include(), 2, TEXT),
        (Include(), 60, TEXT),
        (Include(fields=(parse_path("text"),)), 60, TEXT),
        (Include(payloads=False, vectors=True), 60, 4 * DIM),
    ],
)
def test_a_reply_reserves_its_size(database, include, count, each):
    photos, reserved, context = database.create("photos", SETTINGS), [], copy_context()
    add(photos, 0, 1, text="x" * TEXT)
    context.run(memory_gate.set, reserved.append)
    assert len(context.run(photos.get, ["0"] * count, include).ids) == count
    assert sum(reserved) == pytest.approx(count * each, rel=0.01)
