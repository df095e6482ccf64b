"""Proto JSON in and out, for every unary call that the protos define."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from nearfold import v1

_LONGEST_MESSAGE = 600


def all_methods() -> Iterator[MethodDescriptor]:
    for module in pkgutil.iter_modules(v1.__path__):
        if module.name.endswith("_pb2"):
            file = import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR
            for service in file.services_by_name.values():
                yield from service.methods


def path_of(method: MethodDescriptor) -> str:
    """The same over gRPC and HTTP."""
    return f"/{method.containing_service.full_name}/{method.name}"


def request_from_json(method: MethodDescriptor, body: bytes) -> bytes:
    """Raises `ValueError`, naming the place, if `body` is not the method's request."""
    request = GetMessageClass(method.input_type)()
    try:
        json_format.ParseDict(msgspec.json.decode(body or b"{}", type=dict), request)
    except (json_format.ParseError, ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error)[:_LONGEST_MESSAGE].split())
        raise ValueError(f"the body is not a {method.input_type.name}: {cause}") from None
    return request.SerializeToString()


def reply_to_json(method: MethodDescriptor, data: bytes) -> bytes:
    reply = GetMessageClass(method.output_type).FromString(data)
    # With zeros and empty lists written out, callers need not know protobuf's defaults.
    fields = json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
    return msgspec.json.encode(fields)
