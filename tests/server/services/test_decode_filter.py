import pytest
from google.protobuf.json_format import ParseDict

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters import And, Exists, In, Not
from nearfold.index.filters.tree import Bounds, Range
from nearfold.server.services.decode_filter import (
    MAX_CONDITIONS,
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_VALUES,
    from_proto,
)
from nearfold.v1.filter_pb2 import Filter

HAS_A = {"field": "a", "exists": True}


def translate(message, **options):
    return from_proto(ParseDict(message, Filter()), **options)


def negated(message, times=1):
    for _ in range(times):
        message = {"none_of": {"filters": [message]}}
    return message


def test_json_becomes_a_tree():
    parts = [
        {"field": "size.width", "range": {"gte": {"number": 10}, "lt": {"integer": "20"}}},
        {"field": "sold", "exists": False},
        {"field": "tag", "not_equals": {"null": True}},
    ]
    assert translate({"all_of": {"filters": parts}}) == And(
        (
            Range(("size", "width"), Bounds(gte=10, lt=20)),
            Not(Exists(("sold",))),
            Not(In(("tag",), (None,))),
        )
    )


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({}, "no condition"),
        ({"all_of": {}}, "empty"),
        ({"none_of": {}}, "empty"),
        ({"field": "a", "any_of": {"filters": [HAS_A]}}, "takes no field"),
        ({"exists": True}, "not a field"),
        ({"field": "." * 100, "exists": True}, "not a field"),
        ({"field": "a" * 2000, "exists": True}, "limit is 1024"),
        ({"field": "a", "equals": {}}, "value in the filter is empty"),
        ({"field": "a", "equals": {"null": False}}, "value in the filter is empty"),
        ({"field": "a", "not_equals": {"number": "NaN"}}, "NaN"),
        ({"field": "a", "range": {}}, "one or more bounds"),
        ({"field": "a", "range": {"gt": {"number": 1}, "lt": {"null": True}}}, "null bound"),
        ({"field": "a", "range": {"gt": {"boolean": True}}}, "give a number"),
        ({"field": "a", "range": {"gt": {"text": "2024-3-1"}}}, "ISO date"),
        ({"field": "a", "range": {"gt": {"text": "2024-02-30"}}}, "ISO date"),
        ({"field": "a", "range": {"gt": {"number": 1}, "lt": {"text": "2024-03-01"}}}, "all dates"),
        (negated(HAS_A, MAX_DEPTH), "32 levels"),
        ({"any_of": {"filters": [HAS_A] * MAX_CONDITIONS}}, "1,024 conditions"),
        (
            {"any_of": {"filters": [HAS_A | {"field": f"f{n}"} for n in range(MAX_FIELDS + 1)]}},
            "32 different fields",
        ),
        ({"field": "a", "one_of": {"values": [{}] * (MAX_VALUES + 1)}}, "100,000 values"),
    ],
)
def test_a_bad_filter_is_refused_with_its_reason(message, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        translate(message)


def test_a_delete_refuses_an_empty_list_only_where_it_would_spare_nothing():
    nothing, everything = {"field": "a", "one_of": {}}, {"field": "a", "not_one_of": {}}
    for message in (everything, negated(nothing)):
        assert isinstance(translate(message), Not)
        with pytest.raises(InvalidInputError, match="spares no item"):
            translate(message, writing=True)
    for message in (nothing, negated(everything)):
        assert translate(message, writing=True) == translate(message)
