"""The OpenAPI document is valid, and describes what the server really takes and gives."""

import jsonschema
import openapi_spec_validator
import pytest

from nearfold.server.rpc.methods import all_methods, path_of
from tests.server.wire import http


@pytest.fixture(scope="module")
def document(sharded):
    return http(sharded, "/openapi.json").body


def test_it_is_valid_and_has_every_unary_call(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    unary = (m for m in all_methods() if not (m.client_streaming or m.server_streaming))
    assert document["paths"].keys() == set(map(path_of, unary))


def test_the_protos_comments_describe_every_call_and_field(document):
    schemas = dict(document["components"]["schemas"])
    del schemas["Error"]
    parts = {path: item["post"] for path, item in document["paths"].items()}
    parts |= {tag["name"]: tag for tag in document["tags"]}
    for name, schema in schemas.items():
        parts |= {f"{name}.{field}": each for field, each in schema.get("properties", {}).items()}
    assert [name for name, part in parts.items() if not part.get("description")] == []
    assert parts["Vector.packed"]["description"].startswith("The values as little-endian")
    assert "At most one of: text, number" in parts["Scalar.text"]["description"]
    assert "`EXISTING_SKIP`: Keep the stored item" in schemas["Existing"]["description"]


C = {"collection": "described"}
ROWS = {"rows": [{"values": [3, 4]}, {"values": [1, 2.5]}]}
WHERE = {"anyOf": {"filters": [{"field": "n", "equals": {"integer": "1"}}]}}
TOUR = [
    ("CreateCollection", {"name": "described", "settings": {"dim": 2, "metric": "METRIC_L2"}}, 200),
    ("Upsert", C | {"items": {"ids": [*"ab"], "vectors": ROWS, "payloads": ['{"n":1}'] * 2}}, 200),
    ("SetAlias", C | {"alias": "described-too"}, 200),
    ("ListCollections", {}, 200),
    ("GetCollection", C, 200),
    ("Search", C | {"like": "a", "options": {"filter": WHERE}, "parts": {"vectors": True}}, 200),
    ("StartSession", C | {"examples": [{"id": "a"}]}, 200),
    ("ListSessions", C, 200),
    ("Evaluate", C | {"queries": ROWS}, 200),
    ("DropAlias", {"alias": "described-too"}, 200),
    ("DropCollection", C, 200),
    ("Count", C, 404),
]


def test_real_requests_and_replies_fit_their_schemas(document, sharded):
    schemas = document["components"]["schemas"].items()
    closed = {name: {"additionalProperties": False} | schema for name, schema in schemas}

    def check(value, part):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": {"schemas": closed}}).validate(
            value
        )

    paths = {item["post"]["operationId"]: path for path, item in document["paths"].items()}
    for name, request, status in TOUR:
        operation = document["paths"][paths[name]]["post"]
        check(request, operation["requestBody"])
        response = http(sharded, paths[name], request)
        assert response.status == status, response.body
        check(response.body, operation["responses"]["200" if status == 200 else "default"])
