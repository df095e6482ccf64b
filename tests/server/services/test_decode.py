"""Options and methods are decoded by their fields' names, which mypy cannot check."""

from dataclasses import asdict

import pytest

from nearfold.index.values.options import SearchOptions
from nearfold.server.services import decode
from nearfold.v1 import search_pb2 as pb


def test_every_search_option_reaches_the_engine():
    plain = {"k": 3, "target_recall": 0.5, "max_distance": 2, "diversity": 1, "allow_partial": True}
    plain |= {"offset": 4, "group_size": 2}
    message = pb.SearchOptions(**plain, exclude=["a"], group_by="x.y")
    assert decode.options(message) == SearchOptions(**plain, exclude=("a",), group_by=("x", "y"))
    left = message.DESCRIPTOR.fields_by_name.keys() - decode.given(message).keys()
    assert left == {"exact", "filter"}


@pytest.mark.parametrize("field", pb.Method.DESCRIPTOR.fields_by_name)
def test_every_field_of_a_method_has_its_namesake_in_the_engine(field):
    assert field in asdict(decode.method(pb.Method()))
