"""The service's calls, read from the protos. Each goes by its reply's type, which no two share."""

from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from nearfold.v1 import collections_pb2, fidelity_pb2, items_pb2, search_pb2, sessions_pb2

METHODS: dict[type[Message], MethodDescriptor] = {
    GetMessageClass(method.output_type): method
    for module in (collections_pb2, fidelity_pb2, items_pb2, search_pb2, sessions_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
REPEATABLE = {
    reply
    for reply, method in METHODS.items()
    if method.GetOptions().idempotency_level != MethodOptions.IDEMPOTENCY_UNKNOWN
    or "request_id" in method.input_type.fields_by_name
}
"""The calls that have the same effect when they are made twice."""


def stubs_on(channel: Any) -> dict[type[Message], Any]:
    """Each call as a function, on a blocking or an asyncio channel."""
    stubs = {}
    for reply, method in METHODS.items():
        sides = method.client_streaming, method.server_streaming
        kind = "_".join("stream" if streams else "unary" for streams in sides)
        path = f"/{method.containing_service.full_name}/{method.name}"
        stubs[reply] = getattr(channel, kind)(
            path, _bytes, reply.FromString, _registered_method=True
        )
    return stubs


def _bytes(request: Message | bytes) -> bytes:
    return request if isinstance(request, bytes) else request.SerializeToString()
