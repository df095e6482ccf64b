"""Who may call what."""

import hmac
from enum import IntEnum

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from nearfold.server.config import Config

NO_KEY = 'this server needs a valid API key, sent as "authorization: Bearer KEY"'


class Right(IntEnum):
    """Each includes those before it."""

    NONE = 0
    READ = 1
    SESSIONS = 2
    WRITE = 3


def right_needed(method: MethodDescriptor) -> Right:
    """Read from the protos, where a call counts as a write unless it is marked otherwise."""
    if "session" in (*method.input_type.fields_by_name, *method.output_type.fields_by_name):
        return Right.SESSIONS
    harmless = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
    return Right.READ if harmless else Right.WRITE


class Keys:
    def __init__(self, config: Config) -> None:
        self._rights = [
            *((key.encode(), Right.WRITE) for key in config.api_keys),
            *((key.encode(), Right.SESSIONS) for key in config.read_only_keys),
        ]
        self.required = bool(self._rights)

    def right_of(self, authorization: str) -> Right:
        """Takes the header's value. The time taken tells nothing of how close a guess came."""
        if not self.required:
            return Right.WRITE
        scheme, _, token = authorization.partition(" ")
        granted = Right.NONE
        if scheme.lower() == "bearer" and token.isascii():
            given = token.strip().encode()
            for key, right in self._rights:
                if hmac.compare_digest(key, given):
                    granted = right
        return granted
