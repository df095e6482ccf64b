from datetime import UTC, date, datetime
from enum import Enum
from uuid import UUID

import numpy as np
import pytest

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.where import MAX_NESTING, to_filter
from nearfold.server.services.decode_filter import from_proto
from nearfold.v1.filter_pb2 import Filter


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (np.int8(3), 3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.True_, True),
        (np.str_("red"), "red"),
        (Enum("Colour", {"RED": "red"}).RED, "red"),
        (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (date(2024, 3, 1), "2024-03-01"),
        (datetime(2024, 3, 1, 9, tzinfo=UTC), "2024-03-01T09:00:00+00:00"),
        (np.datetime64("2024-03-01"), "2024-03-01"),
        (np.datetime64("2024-03-01T09"), "2024-03-01T09:00"),
        (np.datetime64("2024-03-01", "ns"), "2024-03-01T00:00:00.000000000"),
    ],
)
def test_a_value_is_sent_as_its_json_counterpart(value, plain):
    assert to_filter({"a": value}) == to_filter({"a": plain})


@pytest.mark.parametrize("values", [(1, 2), {1, 2}, range(1, 3), np.array([1, 2])])
def test_in_takes_any_collection(values):
    assert to_filter({"a": {"$in": values}}) == to_filter({"a": {"$in": [1, 2]}})


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ({}, "empty"),
        ({"a": {}}, "empty"),
        ({"$and": []}, "empty"),
        ({"$or": [{}]}, "empty"),
        ({"$not": {}}, "empty"),
        ({"a": {"$not": {}}}, "empty"),
        ("a = 1", "dictionary"),
        ({1: 1}, "string keys"),
        ({"$nor": [{"a": 1}]}, "unknown operator"),
        ({"a": {"$regex": "x"}}, "unknown operator"),
        ({"a": {"b": 1}}, '"a.b"'),
        ({"$or": {"a": 1}}, "a list"),
        ({"a": {"$in": "red"}}, "a list"),
        ({"a": {"$in": np.array(1)}}, "a list"),
        ({"a": {"$exists": "false"}}, "True or False"),
        ({"a": [1, 2]}, "one string"),
        ({"a": 2**64}, "64-bit"),
        ({"a": float("nan")}, "NaN"),
        ({"a": np.datetime64("NaT", "s")}, "date"),
        ({"a": np.datetime64("2024-03")}, "date"),
        ({"a": "\ud800"}, "Unicode"),
        ({"\ud800": 1}, "Unicode"),
    ],
)
def test_a_bad_filter_is_refused_with_its_reason(where, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        to_filter(where)


def test_the_deepest_filter_that_the_client_sends_is_one_that_the_server_takes():
    where = {"a": 1, "b": 2}
    for _ in range(MAX_NESTING - 1):
        where = {"a": 1, "$not": where}
    assert from_proto(Filter.FromString(to_filter(where).SerializeToString()))
    with pytest.raises(InvalidArgumentError, match="16 nested levels"):
        to_filter({"$not": where})
