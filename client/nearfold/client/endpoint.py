"""Where a server is, and how to prove who is calling."""

import os
from functools import cached_property
from typing import Any, Self

import grpc

from nearfold.client.addresses import is_loopback
from nearfold.client.errors import InvalidArgumentError
from nearfold.client.inputs import as_text
from nearfold.client.tls import Tls

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),  # The server bounds its replies.
    ("grpc.use_local_subchannel_pool", 1),  # Or all channels would share one connection.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Ends a call that has no deadline if its server vanishes. Servers allow a ping in 5 minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Endpoint:
    """A server's address, with the API key and the TLS settings for it.

    Pickles end up in caches and files, so one holds only the arguments. The process that loads it
    reads its own NEARFOLD_API_KEY and TLS files, when it first connects.
    """

    def __init__(self, address: str, api_key: str | None, tls: bool | Tls) -> None:
        if "://" in as_text("address", address) and address.startswith("http"):
            raise InvalidArgumentError(f"address is {address!r}; give HOST:PORT, and tls= for TLS")
        if not isinstance(tls, bool | Tls):
            raise InvalidArgumentError("tls must be True, False or a Tls")
        self.address, self._api_key = address, api_key
        self._tls = Tls() if tls is True else tls or None
        _ = self.metadata, self._credentials  # A bad key or file is refused now.

    def __getstate__(self) -> dict[str, object]:
        return {"address": self.address, "_api_key": self._api_key, "_tls": self._tls}

    def __deepcopy__(self, _: object) -> Self:
        return self

    @cached_property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers of every call."""
        key = os.environ.get("NEARFOLD_API_KEY", "") if self._api_key is None else self._api_key
        # A key read from a file often ends in a newline. No message may show the key.
        if not isinstance(key, str) or not (key.isascii() and key.strip().isprintable()):
            raise InvalidArgumentError("api_key must be a string of printable ASCII characters")
        return (("authorization", f"Bearer {key.strip()}"),) if key.strip() else ()

    def connect(self, module: Any) -> Any:
        """A new channel of `grpc` or of `grpc.aio`."""
        options = list(_OPTIONS)
        if is_loopback(self.address):  # A proxy would get the key, and reach its own machine.
            options.append(("grpc.enable_http_proxy", 0))
        if self._tls is None:
            return module.insecure_channel(self.address, options)
        if self._tls.server_name:
            options.append(("grpc.ssl_target_name_override", self._tls.server_name))
        return module.secure_channel(self.address, self._credentials, options)

    @cached_property
    def _credentials(self) -> grpc.ChannelCredentials | None:
        return self._tls.credentials() if self._tls else None
