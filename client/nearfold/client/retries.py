"""When a failed call is made again. See docs/client.md."""

import math
import random
import time

from nearfold.client.errors import NearfoldError, UnavailableError

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_NO_CONNECTION = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")


def was_never_sent(details: str | None) -> bool:
    """Whether a call that gRPC failed with these details found no connection, so never left.

    Only the wording tells: a call that was cut off has the same code and no trailers either, and
    the channel's state may have changed since. If gRPC rewords it, writes are merely not retried.
    """
    return (details or "").startswith(_NO_CONNECTION)


class Backoff:
    """Paces the attempts at one call, for `retry_for` seconds from its first failure."""

    def __init__(self, retry_for: float, deadline: float | None) -> None:
        self._give_up_at = min(time.monotonic() + retry_for, deadline or math.inf)
        self._pause = _FIRST_PAUSE

    def pause_after(self, error: NearfoldError, *, safe: bool, reached: bool) -> float | None:
        """Seconds to wait before the next attempt, or None if there is to be none.

        `safe` says that the call cannot take effect twice, and `reached` that the server has
        answered before. If it has not, a wrong address is more likely than a restart.
        """
        least = getattr(error, "retry_after", None)  # A call that was shed did nothing.
        if least is None and not (isinstance(error, UnavailableError) and safe and reached):
            return None
        # Jitter keeps callers that failed together from coming back together.
        pause = (least or 0) + self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause if time.monotonic() + pause < self._give_up_at else None
