"""The reference tables agree with the source."""

import inspect
import re

import pytest

from nearfold.client import AsyncClient, where
from nearfold.index import limits
from nearfold.index.filters import paths, specs, tree
from nearfold.index.projection import WMDS
from nearfold.server.gateway import app, buffers
from nearfold.server.rpc import parsing
from nearfold.server.rpc.methods import MAX_SEARCHES
from nearfold.server.services import decode_filter
from tests.docs.pages import PAGES

LIMITS = {
    "Characters in a name or alias": 128,  # The source has it only within a pattern.
    "Dimensions": limits.MAX_DIM,
    "Shards": limits.MAX_SHARDS,
    "Bytes in an id, as UTF-8": limits.MAX_ID_BYTES,
    "Size of a payload, as JSON": limits.MAX_PAYLOAD_BYTES,
    "Levels of nesting in a payload": limits.MAX_PAYLOAD_DEPTH,
    "Size of a gRPC request": parsing.MAX_REQUEST_BYTES,
    "Size of a reply's ids, vectors or payloads, each": limits.MAX_REPLY_BYTES,
    "Size of an HTTP request": buffers.MAX_BODY_BYTES,
    "Size of an HTTP reply": app.MAX_REPLY_BYTES,
    "Entries in one list of a request": parsing.MAX_LIST_LENGTH,
    "k and `offset` together, in a search": limits.MAX_K,
    "Queries times that, in one call": limits.MAX_HITS,
    "Queries with words or filters of their own, in one call": limits.MAX_BATCH_QUERIES,
    "Characters in a query's text, or in `$text`": limits.MAX_TEXT_LENGTH,
    "Text fields": limits.MAX_TEXT_FIELDS,
    "Characters in `model`": limits.MAX_MODEL_LENGTH,
    "Values from `facets`": limits.MAX_FACETS,
    "Fields that `fields` lists, and that it reads of one payload": limits.MAX_LISTED_FIELDS,
    "Words in one `$text`, where a CJK character counts as two": tree.MAX_WORDS,
    "Characters in `$prefix`": specs.MAX_PREFIX_LENGTH,
    "Searches in one `SearchMany`": MAX_SEARCHES,
    "Payload fields asked for": limits.MAX_PAYLOAD_FIELDS,
    "Items in a scroll page": limits.MAX_PAGE_SIZE,
    "Queries for `BuildIndex`": limits.MAX_CALIBRATION_QUERIES,
    "Queries for `Evaluate`": limits.MAX_EVALUATION_QUERIES,
    "Levels in a `Filter` message": decode_filter.MAX_DEPTH,
    "Levels in a `where` dictionary": where.MAX_NESTING,
    "Conditions, with `$and`, `$or` and `$not` counted": decode_filter.MAX_CONDITIONS,
    "Values in all equalities and lists, and words in all `$text`": decode_filter.MAX_VALUES,
    "Different fields": decode_filter.MAX_FIELDS,
    "Characters in a field's path": paths.MAX_FIELD_LENGTH,
    "Names in a field's path": limits.MAX_PAYLOAD_DEPTH,
    "k in a session": limits.MAX_SESSION_K,
    "Examples": limits.MAX_EXAMPLES,
    "Marks": limits.MAX_MARKS,
    "Rounds": limits.MAX_ROUNDS,
    "Live sessions on a server": limits.MAX_SESSIONS,
}


def number(text):
    digits, _, unit = text.replace(",", "").partition(" ")
    return int(digits) * {"": 1, "MiB": 1 << 20}[unit]


def keywords(page, heading):
    return [row[0].strip("`") for row in PAGES[page].table(heading)]


@pytest.mark.parametrize("page", PAGES)
def test_each_row_of_a_table_has_a_cell_for_each_column(page):
    # Markdown pads a short row and cuts a long one, so the parsed table would not show this.
    for table in re.findall(r"(?m)(?:^\|.*\n)+", PAGES[page].path.read_text()):
        header, *rows = (re.split(r"(?<!\\)\|", line) for line in table.splitlines())
        assert [row for row in rows if len(row) != len(header)] == []


def test_the_table_of_limits_has_the_values_that_are_enforced():
    rows = PAGES["docs/limits.md"].table("Limits")
    assert {what: number(limit) for _, what, limit in rows} == LIMITS


def test_the_table_of_settings_has_the_arguments_of_create_collection():
    _self, _name, *settings = inspect.signature(AsyncClient.create_collection).parameters
    assert keywords("docs/client.md", "Collection settings") == settings


def test_the_table_of_wmds_has_its_parameters():
    assert keywords("docs/projection.md", "On its own") == list(inspect.signature(WMDS).parameters)
