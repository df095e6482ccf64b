"""A JSON request that cannot be read is refused with the field's path and its form."""

import warnings

import pytest
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.server.gateway.faults import PARSE_ERRORS, faults
from nearfold.server.rpc.methods import all_methods, path_of
from tests.server.wire import http

METHODS = {method.name: method for method in all_methods()}


def nested(levels):
    return {"none_of": {"filters": [nested(levels - 1)]}} if levels else {}


@pytest.mark.parametrize(
    ("name", "body", "said"),
    [
        (
            "Search",
            {"vector": [1, 2]},
            'vector is a list; it must be an object, such as {"values": [0.5, ...]};'
            " Vector has values, packed",
        ),
        (
            "SearchBatch",
            {"vectors": [[1, 2]]},
            'vectors is a list; it must be an object, such as {"rows": [{"values": [0.5, ...]}',
        ),
        (
            "SearchBatch",
            {"vectors": {"rows": [{}, {"values": [*range(777), None, "x"]}]}},
            "vectors.rows[1].values[777] is null; it must be a number within float32's range",
        ),
        ("Search", {"options": {"k": 2.5}}, "options.k is 2.5; it must be a whole number from"),
        ("Search", {"options": {"targetRecall": "high"}}, 'options.targetRecall is "high"; it'),
        ("Search", {"options": {"where": {}}}, 'there is no field "options.where"; '),
        ("Get", {"ids": "a"}, 'ids is "a"; it must be a list, such as ["TEXT", ...]'),
        ("Get", {"ids": ["a", 7]}, "ids[1] is 7; it must be a string"),
        (
            "Upsert",
            {"items": {"payloads": [{"year": 1}]}},
            "items.payloads[0] is an object; it must be a string; give a JSON object as its text",
        ),
        (
            "CreateCollection",
            {"settings": {"metric": "cosine"}},
            'settings.metric is "cosine"; it must be one of "METRIC_UNSPECIFIED", "METRIC_',
        ),
        (
            "Count",
            {"filter": {"equals": {"text": "a", "number": 1}}},
            "filter.equals.text and filter.equals.number are both given; give only one",
        ),
        ("Count", {"filter": nested(60)}, "filter is nested more than 100 deep"),
    ],
    ids=range(12),
)
def test_the_message_names_the_field_and_its_form(sharded, name, body, said):
    response = http(sharded, path_of(METHODS[name]), body)
    assert (response.status, response.body["message"][: len(said)]) == (400, said)


STRAYS = st.sampled_from([None, True, -1, 1, 0.5, 1e39, 2**64, "", "a", "1", [1], ["a"], {"x": 1}])


@st.composite
def requests(draw, message, levels=3):
    """JSON with the message's own field names, and values of any type."""
    fields = draw(st.permutations([*message.fields]))[:2]
    body = {}
    for field in fields:
        descend = field.message_type and levels and draw(st.integers(0, 3))
        value = draw(requests(field.message_type, levels - 1) if descend else STRAYS)
        name = draw(st.sampled_from([field.name, field.json_name]))
        body[name] = [value] if draw(st.integers(0, 3)) == 3 else value
    return body


@settings(max_examples=300)
@given(st.data())
def test_whatever_protobuf_refuses_has_a_field_to_blame(data):
    message = METHODS[data.draw(st.sampled_from(sorted(METHODS)))].input_type
    body = data.draw(requests(message))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of `true` as a number.
        try:
            json_format.ParseDict(body, GetMessageClass(message)())
        except PARSE_ERRORS:
            fault = next(faults(message, body))
            assert any(name in fault for name in body)
