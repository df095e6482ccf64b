"""API keys, and the rights that they grant. `rpc.methods` has the right that each call needs."""

import hmac
from enum import IntEnum

from nearfold.server.config import Config


class Right(IntEnum):
    """What a caller may do. Each right includes those before it."""

    NONE = 0
    READ = 1
    SESSIONS = 2
    WRITE = 3


class Keys:
    """A server's API keys. If it has none, every caller has every right."""

    def __init__(self, config: Config) -> None:
        self._rights = [
            *((key.encode(), Right.WRITE) for key in config.api_keys),
            *((key.encode(), Right.SESSIONS) for key in config.read_only_keys),
        ]
        self.required = bool(self._rights)

    def right_of(self, authorization: str) -> Right:
        """The right that a header's value grants. The time taken does not depend on the keys."""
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
