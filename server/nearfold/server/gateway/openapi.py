"""The OpenAPI document of the HTTP port, generated from the protos."""

from functools import cache
from typing import Any

import msgspec
from google.protobuf.descriptor import (
    Descriptor,
    EnumDescriptor,
    FieldDescriptor,
    MethodDescriptor,
)
from grpc import StatusCode

from nearfold import __version__
from nearfold.server.gateway.comments import proto_comments
from nearfold.server.gateway.proxy import TIMEOUT, is_unary
from nearfold.server.gateway.schemas import is_list, map_value, message_of, scalar_of
from nearfold.server.logs import REQUEST_ID
from nearfold.server.rpc.methods import all_methods, path_of

Json = dict[str, Any]

_ABOUT = (
    "Nearfold's unary gRPC calls, in protobuf's JSON mapping. Requests may also spell a field"
    " in snake case, as the descriptions do, and give a 64-bit integer as a number."
)
_ERROR = {
    "type": "object",
    "required": ["code", "message"],
    "properties": {
        "code": {"type": "string", "enum": [code.name for code in StatusCode]},
        "message": {"type": "string"},
    },
}
_HEADERS = {
    TIMEOUT: (
        "The call's deadline. There is none by default.",
        {"type": "number", "exclusiveMinimum": 0},
    ),
    REQUEST_ID: ("Names the call in the server's logs.", {"type": "string"}),
}


@cache
def document() -> bytes:
    return msgspec.json.encode(_Builder().document())


class _Builder:
    """Collects the schemas of the messages that the calls lead to."""

    def __init__(self) -> None:
        self._comments = proto_comments()
        self._schemas: Json = {"Error": _ERROR}

    def document(self) -> Json:
        methods = list(filter(is_unary, all_methods()))
        services = dict.fromkeys(method.containing_service for method in methods)
        return {
            "openapi": "3.1.0",
            "info": {"title": "Nearfold", "version": __version__, "description": _ABOUT},
            "security": [{"apiKey": []}, {}],  # A server may have no keys.
            "tags": [{"name": each.name, **self._description(each)} for each in services],
            "paths": {path_of(method): {"post": self._operation(method)} for method in methods},
            "components": {
                "schemas": self._schemas,
                "parameters": {
                    name: {"name": name, "in": "header", "description": text, "schema": schema}
                    for name, (text, schema) in _HEADERS.items()
                },
                "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
            },
        }

    def _operation(self, method: MethodDescriptor) -> Json:
        return {
            "operationId": method.name,
            "tags": [method.containing_service.name],
            **self._description(method),
            "parameters": [_reference("parameters", name) for name in _HEADERS],
            "requestBody": {"required": True, **_content(self._named(method.input_type))},
            "responses": {
                "200": {"description": "The reply.", **_content(self._named(method.output_type))},
                "default": {
                    "description": "A failure, with its gRPC status.",
                    **_content(_reference("schemas", "Error")),
                },
            },
        }

    def _named(self, kind: Descriptor | EnumDescriptor) -> Json:
        """A reference to the schema of a message or an enum, which it adds if that is new."""
        name = kind.full_name.removeprefix(f"{kind.file.package}.")
        if name not in self._schemas:
            schema = self._schemas[name] = self._description(kind)  # First, since filters nest.
            schema |= self._message(kind) if isinstance(kind, Descriptor) else self._enum(kind)
        return _reference("schemas", name)

    def _message(self, message: Descriptor) -> Json:
        fields = {f.json_name: self._field(f) | self._description(f) for f in message.fields}
        schema: Json = {"type": "object", "properties": fields}
        for oneof in message.oneofs:
            if len(oneof.fields) > 1:  # An `optional` field is a oneof of its own.
                rule = f"At most one of: {', '.join(each.json_name for each in oneof.fields)}."
                for each in oneof.fields:
                    field = fields[each.json_name]
                    field["description"] = f"{field.get('description', '')}\n\n{rule}".lstrip()
        return schema

    def _enum(self, enum: EnumDescriptor) -> Json:
        names, scope = [value.name for value in enum.values], enum.full_name.rpartition(".")[0]
        lines = [f"- `{name}`: {self._comments.get(f'{scope}.{name}', '')}" for name in names]
        text = "\n".join([self._comments.get(enum.full_name, ""), "", *lines])
        return {"type": "string", "enum": names, "description": text.strip()}

    def _field(self, field: FieldDescriptor) -> Json:
        if value := map_value(field):
            return {"type": "object", "additionalProperties": self._field(value)}
        kind = message_of(field) or field.enum_type
        one = self._named(kind) if kind else scalar_of(field).schema
        return {"type": "array", "items": one} if is_list(field) else one

    def _description(self, part: Any) -> Json:
        text = self._comments.get(part.full_name)
        return {"description": text} if text else {}


def _reference(section: str, name: str) -> Json:
    return {"$ref": f"#/components/{section}/{name}"}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
