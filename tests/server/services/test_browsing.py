"""Facets, fields and ordered scrolls, through the client."""

import numpy as np
import pytest

from nearfold.client import Field, InvalidArgumentError

pytestmark = pytest.mark.sharded_too

PAYLOADS = {
    "a": {"price": 5, "tags": ["red", "old", "red"], "at": "2024-03-01T09:00:00+09:00"},
    "b": {"price": 5.0, "tags": "red", "at": "2024-03-01T01:00:00Z", "box": {"w": 1}},
    "c": {"price": [1, 9], "tags": ["blue", True, 1], "at": "2023-12-31"},
    "d": {"price": -2.5, "tags": [], "box": [{"w": 2**63}, {"w": 1}]},
    "e": {"price": "free", "tags": None},
    "f": {},
}


@pytest.fixture(scope="module")
def shop(create):
    collection = create(2)
    collection.upsert(list(PAYLOADS), np.ones((6, 2)), PAYLOADS.values())
    return collection


def test_facets_count_each_item_once_for_each_of_its_values(shop):
    found = shop.facets("tags")
    assert repr([*map(tuple, found)]) == repr(
        [("red", 2), (True, 1), (1, 1), ("blue", 1), ("old", 1)]
    )
    assert shop.facets("tags", {"price": {"$gte": 5}}, limit=1) == [("red", 2)]
    assert shop.facets("box.w") == [(1, 2), (2**63, 1)]
    assert shop.facets("price", where={"$id": ["a", "b"]}) == [(5, 2)]
    assert shop.facets("missing") == shop.facets("tags", {"price": 77}) == []


def test_fields_have_their_kinds_and_counts(shop, create):
    assert shop.fields() == [
        Field("at", 3, {"date": 3}),
        Field("box", 2, {"object": 2, "list": 1}),
        Field("box.w", 2, {"number": 2}),
        Field("price", 5, {"number": 4, "string": 1, "list": 1}),
        Field("tags", 5, {"list": 3, "string": 3, "null": 1, "boolean": 1, "number": 1}),
    ]
    wide = create(1)
    assert wide.fields() == []
    wide.upsert([1, 2], [[1], [2]], [dict.fromkeys(map(str, range(1100)), 1), {"999": 1}])
    assert len(fields := wide.fields()) == 1000
    assert fields[-1] == Field("999", 2, {"number": 2})


def test_fields_passes_over_paths_that_no_filter_could_name_and_forgets_rare_ones(create):
    keyed = [{"by": {f"{row}-{n}": 1 for n in range(900)}, "n": row} for row in range(70)]
    deep = {"k" * 2000: dict.fromkeys(map(str, range(5000)), 1)}
    (wide := create(1)).upsert(range(71), [[1]] * 71, [*keyed, deep])
    fields = {field.path: field.count for field in wide.fields()}
    assert (len(fields), fields["by"], fields["n"]) == (1000, 70, 70)
    assert max(map(len, fields)) < 20


@pytest.mark.parametrize("page_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("order_by", "expected"),
    [("price", "dcabef"), ("-price", "cabdef"), ("at", "cabdef"), ("-at", "bacdef")],
)
def test_a_scroll_is_ordered_with_ties_by_id_and_the_rest_last(shop, page_size, order_by, expected):
    def ids(**options):
        return "".join(i.id for i in shop.scroll(order_by=order_by, page_size=page_size, **options))

    assert ids() == expected
    assert ids(limit=3) == expected[:3]
    assert ids(limit=0) == ""
    assert ids(where={"$id": ["f", "e"]}) == "ef"


@pytest.mark.parametrize("order_by", [None, "-price"])
def test_a_scroll_resumes_from_a_pages_token(shop, order_by):
    (page,) = shop.scroll_pages(order_by=order_by, limit=2)
    (rest,) = shop.scroll_pages(order_by=order_by, page_token=page.next_page_token)
    assert page.ids + rest.ids == [item.id for item in shop.scroll(order_by=order_by)]
    assert rest.next_page_token is None
    with pytest.raises(InvalidArgumentError, match="not one that a scroll in this order"):
        next(shop.scroll(order_by="price", page_token=page.next_page_token))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda shop: next(shop.scroll(order_by="prcie")), 'or an ISO date in "prcie"'),
        (lambda shop: next(shop.scroll(order_by="-")), "is not a field"),
        (lambda shop: next(shop.scroll(limit=-1)), "limit"),
        (lambda shop: shop.facets(""), "is not a field"),
        (lambda shop: shop.facets("tags", limit=10_001), "limit is 10001"),
    ],
)
def test_bad_input_is_named(shop, call, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        call(shop)
